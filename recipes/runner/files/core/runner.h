/* The native runner: loads a model once through a runtime's own library, times only the run call, and infers every sample.
 *
 * A runner is the files of this folder and one of `../runtimes`, which defines the `runtime_` functions below. Nothing
 * is linked against a runtime: its library is opened when the runner starts. Every failure goes through `fail`.
 */
#ifndef RUNNER_H
#define RUNNER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_RANK 16

typedef enum {
    TYPE_FLOAT32, TYPE_FLOAT16, TYPE_BFLOAT16, TYPE_FLOAT64, TYPE_BOOL,
    TYPE_INT8, TYPE_UINT8, TYPE_INT16, TYPE_UINT16, TYPE_INT32, TYPE_UINT32, TYPE_INT64, TYPE_UINT64,
} Type;

/* A view of values that someone else owns. */
typedef struct {
    const char *name;
    Type type;
    int rank;
    size_t shape[MAX_RANK];
    /* In bytes. They describe an accelerator's padding, and another order of the axes. */
    size_t strides[MAX_RANK];
    void *data;
    /* A stored integer stands for (integer - zero point) * scale. There are no scales, or one, or one for each place
     * along `scale_axis`. Without `zero_points` they are all 0. */
    size_t scale_count;
    int scale_axis;
    const float *scales;
    const int32_t *zero_points;
} Tensor;

/* What the runner was asked to run. */
typedef struct {
    /* The path that the command line gave. */
    const char *model;
    int threads;
    /* False when every run has another sample, whose outputs must not depend on the one before. */
    bool is_timed;
    /* In the order of the user's model, and without gaps. Their `data` stays where it is from run to run. */
    int input_count;
    const Tensor *inputs;
} Job;

/* ---- What a runtime's file defines, in the order in which it is called ---- */

/* Opens the library, finds its calls, and prints `runtime: NAME VERSION`. `check` ends after this. */
void runtime_open(void);
/* Loads the model. This is timed as `load_ms`. The job lives until the runner ends. A runtime that uses the job's
 * threads prints `threads: N`. */
void runtime_load(const Job *job);
/* Hands over the job's inputs, which now hold the next sample. */
void runtime_set_inputs(void);
/* One inference, and nothing else: this is `latency_ms`. It is repeated without new inputs. */
void runtime_run(void);
int runtime_output_count(void);
/* An output of the last run, in the order and layout of the user's model. It must last until the next call of this file. */
Tensor runtime_output(int index);
/* Frees what the last run holds. It follows every run, whether or not outputs were read, and is not timed. */
void runtime_release(void);
/* Unloads the model, and gives the accelerator back. */
void runtime_close(void);

/* ---- What the runner offers it ---- */

/* Prints `error: …` on one line, and exits with 1. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Zeroed memory. */
void *allocate(size_t count, size_t size);
/* Formatted text in memory of its own. */
char *text_of(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* A whole file, with a NUL behind it. `size` may be NULL. */
void *read_file(const char *path, size_t *size);
/* The value of `--set NAME=VALUE`, or else `otherwise`. A name that no runtime asks for is an error. */
const char *setting(const char *name, const char *otherwise);

/* Opens the library that `--library` names, or else the first of these that loads. The list ends with NULL. */
void open_library(const char *const *usual);
/* A function of that library. */
void *find_call(const char *name);

/* For a table of a library's functions, with the types that its header gives them:
 *
 *     #define CALLS(X) X(rknn_init) X(rknn_run)
 *     static struct { CALLS(CALL_FIELD) } api;
 *     void runtime_open(void) { open_library(…); CALLS(CALL_FIND) }
 */
#define CALL_FIELD(name) __typeof__(name) *name;
#define CALL_FIND(name) api.name = (__typeof__(name) *)find_call(#name);

size_t type_size(Type type);
const char *type_name(Type type);
/* A tensor without gaps or scales, whose last axis varies fastest. */
Tensor tensor_of(const char *name, Type type, int rank, const size_t *shape, void *data);
size_t tensor_count(const Tensor *tensor);
/* The same values with one axis moved: (1, rank - 1) shows NCHW as NHWC, and (rank - 1, 1) the other way. */
Tensor tensor_moved(Tensor tensor, int from, int to);
/* Copies the values in the order of each tensor's axes, and converts them to the other's type and scales. Between two
 * integer tensors of one type they are copied as they are. It fails unless both hold equally many. */
void tensor_copy(const Tensor *from, const Tensor *to);

#endif
