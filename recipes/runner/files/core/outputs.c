#include "outputs.h"
#include "runner.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct Output {
    float *values;
    size_t count;
} *outputs;
static int output_count;

void collect_outputs(void) {
    if (outputs == NULL) {
        output_count = runtime_output_count();
        if (output_count < 1) fail("the model has no output");
        outputs = allocate((size_t)output_count, sizeof *outputs);
    }
    for (int index = 0; index < output_count; index++) {
        Tensor given = runtime_output(index);
        struct Output *kept = &outputs[index];
        size_t count = tensor_count(&given);
        if (count != kept->count || kept->values == NULL) {
            free(kept->values);
            *kept = (struct Output){allocate(count, sizeof(float)), count};
        }
        Tensor plain = tensor_of(given.name, TYPE_FLOAT32, 1, &count, kept->values);
        tensor_copy(&given, &plain);
    }
}

static void append(const char *folder, const char *name, const void *bytes, size_t size) {
    char *path = text_of("%s/%s", folder, name);
    FILE *file = fopen(path, "ab");
    if (file == NULL || fwrite(bytes, 1, size, file) != size || fclose(file) != 0) {
        fail("cannot write %s: %s", path, strerror(errno));
    }
    free(path);
}

void append_text(const char *folder, const char *name, const char *text) { append(folder, name, text, strlen(text)); }

void append_outputs(const char *folder) {
    for (int index = 0; index < output_count; index++) {
        char text[32];
        snprintf(text, sizeof text, "output%d.f32", index);
        append(folder, text, outputs[index].values, outputs[index].count * sizeof(float));
        snprintf(text, sizeof text, "%zu%c", outputs[index].count, index + 1 < output_count ? ' ' : '\n');
        append_text(folder, "lengths.txt", text);
    }
}
