/* A runtime that stores its one NCHW input as an accelerator would, and gives it back.
 *
 * `--set stored=TYPE` is the type that it is kept in: with channels last, rows that are padded to an odd size, and with
 * `--set scaled=yes` a scale and a zero point for each channel. Output 0 is the input, and output 1 what was stored.
 */
#include "runner.h"

#include <stdio.h>
#include <string.h>

static const float SCALES[] = {0.5f, 0.037f, 3.0f};
static const int32_t ZERO_POINTS[] = {0, 7, 100};

static const Job *job;
static Tensor stored;
static bool is_held;
static int runs;

void runtime_open(void) { puts("runtime: echo 1"); }

void runtime_load(const Job *given) {
    job = given;
    Type type = TYPE_FLOAT32;
    while (strcmp(type_name(type), setting("stored", "float32")) != 0) type++;
    Tensor moved = tensor_moved(job->inputs[0], 1, 3);
    stored = tensor_of("stored", type, 4, moved.shape, NULL);
    stored.strides[1] += 3;
    stored.strides[0] = stored.strides[1] * stored.shape[1];
    stored.data = allocate(stored.shape[0], stored.strides[0]);
    if (strcmp(setting("scaled", "no"), "yes") == 0) {
        stored.scale_count = 3;
        stored.scale_axis = 3;
        stored.scales = SCALES;
        stored.zero_points = ZERO_POINTS;
    }
}

void runtime_set_inputs(void) {
    Tensor moved = tensor_moved(job->inputs[0], 1, 3);
    tensor_copy(&moved, &stored);
}

void runtime_run(void) {
    if (is_held) fail("the last run was not released");
    is_held = true;
    runs++;
}

int runtime_output_count(void) { return 2; }

Tensor runtime_output(int index) {
    if (!is_held) fail("an output was read after its release");
    return index == 0 ? job->inputs[0] : tensor_moved(stored, 3, 1);
}

void runtime_release(void) { is_held = false; }

void runtime_close(void) { printf("closed after %d runs\n", runs); }
