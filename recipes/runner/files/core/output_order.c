#include "output_order.h"

#include <stdlib.h>
#include <string.h>

static const Tensor *find(const Tensor *outputs, int count, const char *name, size_t length) {
    for (const Tensor *output = outputs; output < outputs + count; output++) {
        if (strlen(output->name) == length && memcmp(output->name, name, length) == 0) return output;
    }
    return NULL;
}

void order_outputs(Tensor *outputs, int count) {
    const char *name = setting("outputs", NULL);
    if (name == NULL) return;
    int stated = 1;
    for (const char *end = strchr(name, '\n'); end != NULL; end = strchr(end + 1, '\n')) stated++;
    if (stated != count) fail("the compiled model has %d outputs, and the float model has %d", count, stated);
    Tensor *ordered = allocate((size_t)count, sizeof *ordered);
    int found = 0;
    while (found < count) {
        size_t length = strcspn(name, "\n");
        const Tensor *output = find(outputs, count, name, length);
        if (output == NULL) break;
        ordered[found++] = *output;
        name += length + 1;
    }
    if (found == count) memcpy(outputs, ordered, (size_t)count * sizeof *ordered);
    free(ordered);
}
