/* `tensors.py` writes the description: a line `RUNS INPUTS`, and then for each input
 *
 *     FILE OFFSET TABLE TABLE_AXIS TYPE RANK SIZE… NAME
 *
 * Unless TABLE is `-`, FILE holds bytes, and TABLE has the 256 values that they stand for in each channel. So images
 * travel as pixels, and are normalised to the very bits that the float model got.
 */
#include "samples.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TABLE_ROW 256

struct Source {
    char *path;
    FILE *file;
    char *table;
    int table_axis;
    uint8_t *bytes;
};

static _Noreturn void damaged(void) { fail("tensors.txt of the samples is not as `tensors.py` writes it"); }

static Type type_named(const char *name) {
    for (Type type = TYPE_FLOAT32; type <= TYPE_UINT64; type++) {
        if (strcmp(name, type_name(type)) == 0) return type;
    }
    fail("the runner cannot feed an input of the type %s", name);
}

static void read_table(const char *folder, const char *name, const Tensor *input, struct Source *source) {
    char *path = text_of("%s/%s", folder, name);
    size_t size;
    source->table = read_file(path, &size);
    free(path);
    if (source->table_axis < 0 || source->table_axis >= input->rank) damaged();
    if (size != input->shape[source->table_axis] * TABLE_ROW * type_size(input->type)) damaged();
    source->bytes = allocate(tensor_count(input), 1);
}

static void open_input(FILE *description, const char *folder, Tensor *input, struct Source *source) {
    char file[256], table[256], type[16];
    long offset;
    int rank;
    if (fscanf(description, "%255s %ld %255s %d %15s %d", file, &offset, table, &source->table_axis, type, &rank) != 6) {
        damaged();
    }
    size_t shape[MAX_RANK];
    for (int axis = 0; axis < rank && axis < MAX_RANK; axis++) {
        if (fscanf(description, "%zu", &shape[axis]) != 1) damaged();
    }
    char *name = NULL;
    size_t room = 0;
    if (fgetc(description) != ' ' || getline(&name, &room, description) < 0) damaged();
    name[strcspn(name, "\n")] = '\0';
    *input = tensor_of(name, type_named(type), rank, shape, NULL);
    input->data = allocate(tensor_count(input), type_size(input->type));
    if (strcmp(table, "-") != 0) read_table(folder, table, input, source);
    source->path = text_of("%s/%s", folder, file);
    source->file = fopen(source->path, "rb");
    if (source->file == NULL || fseek(source->file, offset, SEEK_SET) != 0) {
        fail("cannot read %s: %s", source->path, strerror(errno));
    }
}

Samples open_samples(const char *folder) {
    char *path = text_of("%s/tensors.txt", folder);
    FILE *description = fopen(path, "r");
    if (description == NULL) fail("cannot read %s: %s", path, strerror(errno));
    free(path);
    Samples samples;
    if (fscanf(description, "%zu %d", &samples.runs, &samples.input_count) != 2) damaged();
    if (samples.runs == 0 || samples.input_count < 0) damaged();
    samples.inputs = allocate((size_t)samples.input_count, sizeof(Tensor));
    samples.sources = allocate((size_t)samples.input_count, sizeof(struct Source));
    for (int index = 0; index < samples.input_count; index++) {
        open_input(description, folder, &samples.inputs[index], &samples.sources[index]);
    }
    fclose(description);
    return samples;
}

static void look_up(const struct Source *source, const Tensor *input) {
    size_t size = type_size(input->type);
    size_t channels = input->shape[source->table_axis];
    size_t in_a_row = input->strides[source->table_axis] / size;
    size_t count = tensor_count(input);
    size_t place = 0;
    for (size_t channel = 0; place < count; channel = (channel + 1) % channels) {
        const char *row = source->table + channel * TABLE_ROW * size;
        for (size_t end = place + in_a_row; place < end; place++) {
            memcpy((char *)input->data + place * size, row + source->bytes[place] * size, size);
        }
    }
}

void read_next_run(Samples *samples) {
    for (int index = 0; index < samples->input_count; index++) {
        const Tensor *input = &samples->inputs[index];
        const struct Source *source = &samples->sources[index];
        bool has_table = source->table != NULL;
        size_t bytes = tensor_count(input) * (has_table ? 1 : type_size(input->type));
        if (fread(has_table ? source->bytes : input->data, 1, bytes, source->file) != bytes) {
            fail("%s ends before its last sample", source->path);
        }
        if (has_table) look_up(source, input);
    }
}
