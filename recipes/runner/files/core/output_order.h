/* For compilers that keep the names of a model's outputs, and perhaps not their order. */
#ifndef OUTPUT_ORDER_H
#define OUTPUT_ORDER_H

#include "runner.h"

/* Puts a compiled model's outputs in the order of `--set outputs=NAMES`, which has a line for each output of the user's
 * model. If the compiler has renamed any, they stay as they are. */
void order_outputs(Tensor *outputs, int count);

#endif
