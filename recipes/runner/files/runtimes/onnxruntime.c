/* ONNX Runtime on the CPU.
 *
 * Its wheels have the library and no header. The C API is one table of functions, to which versions only ever append, so
 * this file states the places of the few that it calls. A test holds them to the real header.
 */
#include "runner.h"

#include <stdio.h>
#include <stdlib.h>

/* ONNX Runtime 1.5 and later have this version of the table. */
#define API_VERSION 5
#define LOG_WARNINGS 2

/* NULL for success. */
typedef void *Status;

#define CALLS(X)                                                                                                 \
    X(2, const char *, GetErrorMessage, (Status))                                                                \
    X(3, Status, CreateEnv, (int, const char *, void **))                                                        \
    X(6, Status, DisableTelemetryEvents, (void *))                                                               \
    X(7, Status, CreateSession, (void *, const char *, void *, void **))                                         \
    X(9, Status, Run, (void *, void *, const char **, void **, size_t, char **, size_t, void **))                \
    X(10, Status, CreateSessionOptions, (void **))                                                               \
    X(11, Status, SetOptimizedModelFilePath, (void *, const char *))                                             \
    X(14, Status, EnableProfiling, (void *, const char *))                                                       \
    X(24, Status, SetIntraOpNumThreads, (void *, int))                                                           \
    X(31, Status, SessionGetOutputCount, (void *, size_t *))                                                     \
    X(37, Status, SessionGetOutputName, (void *, size_t, void *, char **))                                       \
    X(49, Status, CreateTensorWithDataAsOrtValue, (void *, void *, size_t, const int64_t *, size_t, int, void **)) \
    X(50, Status, IsTensor, (void *, int *))                                                                     \
    X(51, Status, GetTensorMutableData, (void *, void **))                                                       \
    X(60, Status, GetTensorElementType, (void *, int *))                                                         \
    X(64, Status, GetTensorShapeElementCount, (void *, size_t *))                                                \
    X(65, Status, GetTensorTypeAndShape, (void *, void **))                                                      \
    X(69, Status, CreateCpuMemoryInfo, (int, int, void **))                                                      \
    X(78, Status, GetAllocatorWithDefaultOptions, (void **))                                                     \
    X(92, void, ReleaseEnv, (void *))                                                                            \
    X(94, void, ReleaseMemoryInfo, (void *))                                                                     \
    X(95, void, ReleaseSession, (void *))                                                                        \
    X(96, void, ReleaseValue, (void *))                                                                          \
    X(99, void, ReleaseTensorTypeAndShapeInfo, (void *))                                                         \
    X(100, void, ReleaseSessionOptions, (void *))                                                                \
    X(130, Status, AddSessionConfigEntry, (void *, const char *, const char *))

#define FIELD(place, result, name, parameters) result(*name) parameters;
#define FIND(place, result, name, parameters) api.name = (result(*) parameters)table[place];
static struct { CALLS(FIELD) } api;

struct ApiBase {
    void *const *(*GetApi)(uint32_t version);
    const char *(*GetVersionString)(void);
};

/* The numbers of ONNX's `TensorProto.DataType`. */
static const int ONNX_TYPES[] = {
    [TYPE_FLOAT32] = 1, [TYPE_UINT8] = 2,   [TYPE_INT8] = 3,    [TYPE_UINT16] = 4,    [TYPE_INT16] = 5,
    [TYPE_INT32] = 6,   [TYPE_INT64] = 7,   [TYPE_BOOL] = 9,    [TYPE_FLOAT16] = 10,  [TYPE_FLOAT64] = 11,
    [TYPE_UINT32] = 12, [TYPE_UINT64] = 13, [TYPE_BFLOAT16] = 16,
};

static void *environment, *session;
static size_t input_count, output_count;
static const char **input_names;
static char **output_names;
static void **inputs, **outputs;

static void check(Status status, const char *what) {
    if (status != NULL) fail("%s: %s", what, api.GetErrorMessage(status));
}

void runtime_open(void) {
    open_library((const char *[]){"libonnxruntime.so.1", "libonnxruntime.so", NULL});
    const struct ApiBase *base = ((const struct ApiBase *(*)(void))find_call("OrtGetApiBase"))();
    void *const *table = base->GetApi(API_VERSION);
    if (table == NULL) fail("ONNX Runtime %s is too old: the runner needs 1.5 or later", base->GetVersionString());
    CALLS(FIND)
    printf("runtime: onnxruntime %s\n", base->GetVersionString());
}

/* The values share the job's memory, so they see each new sample. */
static void wrap_inputs(const Job *job) {
    void *memory;
    check(api.CreateCpuMemoryInfo(0, 0, &memory), "ONNX Runtime has no memory");
    input_count = (size_t)job->input_count;
    input_names = allocate(input_count, sizeof *input_names);
    inputs = allocate(input_count, sizeof *inputs);
    for (size_t index = 0; index < input_count; index++) {
        const Tensor *input = &job->inputs[index];
        int64_t shape[MAX_RANK] = {0};
        for (int axis = 0; axis < input->rank; axis++) shape[axis] = (int64_t)input->shape[axis];
        size_t bytes = tensor_count(input) * type_size(input->type);
        input_names[index] = input->name;
        check(api.CreateTensorWithDataAsOrtValue(memory, input->data, bytes, shape, (size_t)input->rank,
                                                 ONNX_TYPES[input->type], &inputs[index]),
              input->name);
    }
    api.ReleaseMemoryInfo(memory);
}

/* Asks for each node's times, and for the graph that runs, in a folder. The profile is written as the session ends. */
static void ask_for_trace(void *options, const char *folder) {
    const char *what = "ONNX Runtime cannot profile";
    char *profile = text_of("%s/profile", folder), *graph = text_of("%s/graph.onnx", folder);
    check(api.EnableProfiling(options, profile), what);
    check(api.SetOptimizedModelFilePath(options, graph), what);
    check(api.AddSessionConfigEntry(options, "session.optimized_model_external_initializers_file_name", "weights"), what);
    free(profile);
    free(graph);
}

static void drop_traced_weights(const char *folder) {
    char *weights = text_of("%s/weights", folder);
    remove(weights);
    free(weights);
}

void runtime_load(const Job *job) {
    const char *what = "the model did not load";
    void *options, *allocator;
    check(api.CreateEnv(LOG_WARNINGS, "runner", &environment), what);
    check(api.DisableTelemetryEvents(environment), what);
    check(api.CreateSessionOptions(&options), what);
    check(api.SetIntraOpNumThreads(options, job->threads), what);
    const char *trace = setting("trace", NULL);
    if (trace != NULL) ask_for_trace(options, trace);
    check(api.CreateSession(environment, job->model, options, &session), what);
    if (trace != NULL) drop_traced_weights(trace);
    api.ReleaseSessionOptions(options);
    wrap_inputs(job);
    check(api.SessionGetOutputCount(session, &output_count), what);
    check(api.GetAllocatorWithDefaultOptions(&allocator), what);
    output_names = allocate(output_count, sizeof *output_names);
    outputs = allocate(output_count, sizeof *outputs);
    for (size_t index = 0; index < output_count; index++) {
        check(api.SessionGetOutputName(session, index, allocator, &output_names[index]), what);
    }
    printf("threads: %d\n", job->threads);
}

void runtime_set_inputs(void) {}

void runtime_run(void) {
    check(api.Run(session, NULL, input_names, inputs, input_count, output_names, output_count, outputs),
          "the model did not run");
}

int runtime_output_count(void) { return (int)output_count; }

Tensor runtime_output(int index) {
    const char *name = output_names[index];
    int is_tensor = 0, number;
    if (outputs[index] != NULL) check(api.IsTensor(outputs[index], &is_tensor), name);
    if (!is_tensor) fail("output %s is not a tensor", name);
    void *described, *data;
    size_t count;
    check(api.GetTensorTypeAndShape(outputs[index], &described), name);
    check(api.GetTensorElementType(described, &number), name);
    check(api.GetTensorShapeElementCount(described, &count), name);
    api.ReleaseTensorTypeAndShapeInfo(described);
    check(api.GetTensorMutableData(outputs[index], &data), name);
    for (Type type = TYPE_FLOAT32; type <= TYPE_UINT64; type++) {
        if (ONNX_TYPES[type] == number) return tensor_of(name, type, 1, &count, data);
    }
    fail("output %s has ONNX's type %d, which the runner cannot read", name, number);
}

void runtime_release(void) {
    for (size_t index = 0; index < output_count; index++) {
        api.ReleaseValue(outputs[index]);
        outputs[index] = NULL;
    }
}

void runtime_close(void) {
    for (size_t index = 0; index < input_count; index++) api.ReleaseValue(inputs[index]);
    api.ReleaseSession(session);
    api.ReleaseEnv(environment);
}
