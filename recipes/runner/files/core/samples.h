/* The samples that `tensors.txt` describes, read one run at a time. */
#ifndef SAMPLES_H
#define SAMPLES_H

#include "runner.h"

typedef struct {
    size_t runs;
    int input_count;
    Tensor *inputs;
    struct Source *sources;
} Samples;

Samples open_samples(const char *folder);
/* Fills the inputs with the next run's values. */
void read_next_run(Samples *samples);

#endif
