/* LiteRT on the CPU, with XNNPACK, through the compiled-model API of version 2.
 *
 * Its wheels have the library and no header, so this file states the calls and the structures that it uses. LiteRT
 * asserts the sizes of the first three, and the tests hold the outputs to those of its Python package.
 *
 * The job's model is a folder: `model.tflite`, and what `mapping.py` writes of which tensors stand for the model's.
 */
#include "runner.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LITERT_MAX_RANK 8
#define ON_THE_CPU 1
#define PER_TENSOR 1
#define NEEDS_PYTHON                                                                                                 \
    "LiteRT's C API takes no recurrent layer with a state, and no output whose size changes as the model runs. Install " \
    "`ai-edge-litert` on the board, and give its type `params: {litert_python: python3}`"

typedef struct {
    unsigned int rank : 7;
    unsigned int has_strides : 1;
    int32_t dimensions[LITERT_MAX_RANK];
    uint32_t strides[LITERT_MAX_RANK];
} Layout;

typedef struct {
    int element;
    Layout layout;
} TensorType;

typedef struct {
    float scale;
    int64_t zero_point;
} Quantisation;

/* LiteRT's `ProfiledEventData`. */
typedef struct {
    const char *tag;
    int type;
    uint64_t start_us, elapsed_us;
    size_t memory[6];
    uint64_t node, subgraph;
    int source;
} Event;

#define CALLS(X)                                                                       \
    X(CreateEnvironment, (int, const void *, void **))                                 \
    X(CreateModelFromFile, (void *, const char *, void **))                            \
    X(GetModelSubgraph, (void *, size_t, void **))                                     \
    X(GetNumModelSignatures, (void *, size_t *))                                       \
    X(GetModelSignature, (void *, size_t, void **))                                    \
    X(GetSignatureSubgraph, (void *, void **))                                         \
    X(GetNumSubgraphInputs, (void *, size_t *))                                        \
    X(GetNumSubgraphOutputs, (void *, size_t *))                                       \
    X(GetSubgraphInput, (void *, size_t, void **))                                     \
    X(GetSubgraphOutput, (void *, size_t, void **))                                    \
    X(GetNumSignatureInputs, (void *, size_t *))                                       \
    X(GetNumSignatureOutputs, (void *, size_t *))                                      \
    X(GetSignatureInputTensorByIndex, (void *, size_t, void **))                       \
    X(GetSignatureOutputTensorByIndex, (void *, size_t, void **))                      \
    X(GetTensorName, (void *, const char **))                                          \
    X(GetRankedTensorType, (void *, TensorType *))                                     \
    X(GetQuantizationTypeId, (void *, int *))                                          \
    X(GetPerTensorQuantization, (void *, Quantisation *))                              \
    X(CreateOptions, (void **))                                                        \
    X(SetOptionsHardwareAccelerators, (void *, int))                                   \
    X(CreateOpaqueOptions, (const char *, void *, void (*)(void *), void **))          \
    X(AddOpaqueOptions, (void *, void *))                                              \
    X(CreateCompiledModel, (void *, void *, void *, void **))                          \
    X(CompiledModelResizeInputTensor, (void *, size_t, size_t, const int32_t *, size_t)) \
    X(GetCompiledModelOutputTensorLayouts, (void *, size_t, size_t, Layout *, bool))   \
    X(CreateTensorBufferFromHostMemory, (const TensorType *, void *, size_t, void *, void **)) \
    X(RunCompiledModel, (void *, size_t, size_t, void **, size_t, void **))

/* Only a trace needs these, so a library without them still runs a model. */
#define TRACE_CALLS(X)                             \
    X(CompiledModelGetProfiler, (void *, void **)) \
    X(StartProfiler, (void *))                     \
    X(ResetProfiler, (void *))                     \
    X(GetNumProfilerEvents, (void *, int *))       \
    X(GetProfilerEvents, (void *, int, Event *))

#define FIELD(name, parameters) int(*name) parameters;
#define FIND(name, parameters) api.name = (int(*) parameters)find_call("LiteRt" #name);
static struct { CALLS(FIELD) TRACE_CALLS(FIELD) } api;
static void (*destroy_compiled_model)(void *);

#define CALL(name, ...) check(api.name(__VA_ARGS__), "LiteRt" #name)

/* The numbers of `TfLiteType`. */
static const int ELEMENTS[] = {
    [TYPE_FLOAT32] = 1, [TYPE_INT32] = 2,   [TYPE_UINT8] = 3,    [TYPE_INT64] = 4,    [TYPE_BOOL] = 6,
    [TYPE_INT16] = 7,   [TYPE_INT8] = 9,    [TYPE_FLOAT16] = 10, [TYPE_FLOAT64] = 11, [TYPE_UINT64] = 13,
    [TYPE_UINT32] = 16, [TYPE_UINT16] = 17, [TYPE_BFLOAT16] = 19,
};

/* An input or output of the signature. */
typedef struct {
    void *handle;
    TensorType type;
    bool is_resized;
    Tensor tensor;
    float scale;
    int32_t zero_point;
} Port;

/* An input or output of the user's model. */
typedef struct {
    /* NULL for an input that nothing reads. */
    Port *port;
    bool has_channels_last;
} Place;

typedef struct {
    size_t count;
    Port *ports;
    void **buffers;
    int place_count;
    Place *places;
} Side;

static const Job *job;
static void *environment, *model, *subgraph, *options, *compiled;
static size_t signature_index;
static Side inputs, outputs;
/* Of the outputs. */
static Layout *layouts;
/* Both are NULL without `--set trace=FOLDER`. */
static FILE *trace;
static void *profiler;

/* NULL if there is no such file. */
static FILE *open_beside_model(const char *name) {
    char *path = text_of("%s/%s", job->model, name);
    FILE *file = fopen(path, "r");
    free(path);
    return file;
}

static void check(int status, const char *call) {
    if (status == 0) return;
    if (open_beside_model("needs-python") != NULL) fail("%s failed: " NEEDS_PYTHON, call);
    fail("%s failed with status %d, and LiteRT's reason is in the log", call, status);
}

void runtime_open(void) {
    open_library((const char *[]){"libLiteRt.so", NULL});
    CALLS(FIND)
    destroy_compiled_model = (void (*)(void *))find_call("LiteRtDestroyCompiledModel");
    /* The library does not know its version. */
    printf("runtime: litert %s\n", setting("version", "of the board"));
}

/* LiteRT makes up a signature for a file that has none. */
static void *main_signature(void) {
    size_t count;
    CALL(GetNumModelSignatures, model, &count);
    for (signature_index = 0; signature_index < count; signature_index++) {
        void *signature, *its_subgraph;
        CALL(GetModelSignature, model, signature_index, &signature);
        CALL(GetSignatureSubgraph, signature, &its_subgraph);
        if (its_subgraph == subgraph) return signature;
    }
    fail("the .tflite file has signatures, and none for its main graph");
}

static void find_ports(void) {
    void *signature = main_signature();
    CALL(GetNumSignatureInputs, signature, &inputs.count);
    CALL(GetNumSignatureOutputs, signature, &outputs.count);
    inputs.ports = allocate(inputs.count, sizeof(Port));
    outputs.ports = allocate(outputs.count, sizeof(Port));
    for (size_t index = 0; index < inputs.count; index++) {
        CALL(GetSignatureInputTensorByIndex, signature, index, &inputs.ports[index].handle);
        CALL(GetRankedTensorType, inputs.ports[index].handle, &inputs.ports[index].type);
    }
    for (size_t index = 0; index < outputs.count; index++) {
        CALL(GetSignatureOutputTensorByIndex, signature, index, &outputs.ports[index].handle);
        CALL(GetRankedTensorType, outputs.ports[index].handle, &outputs.ports[index].type);
    }
}

/* A signature lists the graph's tensors in an order of its own. */
static void add_place(Side *side, int position, bool has_channels_last) {
    Place *place = &side->places[side->place_count++];
    *place = (Place){NULL, has_channels_last};
    if (position < 0) return;
    void *handle;
    if (side == &inputs) {
        CALL(GetSubgraphInput, subgraph, (size_t)position, &handle);
    } else {
        CALL(GetSubgraphOutput, subgraph, (size_t)position, &handle);
    }
    /* Of two ports for one tensor, the last one's buffer is used. */
    for (size_t index = 0; index < side->count; index++) {
        if (side->ports[index].handle == handle) place->port = &side->ports[index];
    }
    if (place->port == NULL) fail("the .tflite file's signature lacks one of its graph's inputs or outputs");
}

static void find_places(void) {
    size_t input_count, output_count;
    CALL(GetNumSubgraphInputs, subgraph, &input_count);
    CALL(GetNumSubgraphOutputs, subgraph, &output_count);
    FILE *file = open_beside_model("mapping.txt");
    int stated_inputs = (int)input_count, stated_outputs = (int)output_count;
    if (file != NULL && fscanf(file, "%d %d", &stated_inputs, &stated_outputs) != 2) fail("mapping.txt is damaged");
    if (stated_inputs != job->input_count) fail("the model takes %d inputs, and the samples have %d", stated_inputs, job->input_count);
    inputs.places = allocate((size_t)stated_inputs, sizeof(Place));
    outputs.places = allocate((size_t)stated_outputs, sizeof(Place));
    for (int index = 0; index < stated_inputs + stated_outputs; index++) {
        bool is_input = index < stated_inputs;
        int position = is_input ? index : index - stated_inputs, moved = 0;
        if (file != NULL && fscanf(file, "%d %d", &position, &moved) != 2) fail("mapping.txt is damaged");
        add_place(is_input ? &inputs : &outputs, position, moved != 0);
    }
    if (file != NULL) fclose(file);
}

/* The job's input in the file's layout. */
static Tensor fed(int index) {
    Tensor input = job->inputs[index];
    return inputs.places[index].has_channels_last ? tensor_moved(input, 1, input.rank - 1) : input;
}

static bool fits(const Tensor *tensor, const Layout *layout) {
    if (tensor->rank != (int)layout->rank) return false;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (layout->dimensions[axis] >= 0 && (size_t)layout->dimensions[axis] != tensor->shape[axis]) return false;
    }
    return true;
}

static void fill_dynamic_sizes(Port *port, Tensor input) {
    Layout *layout = &port->type.layout;
    for (int axis = 0; axis < (int)layout->rank; axis++) port->is_resized |= layout->dimensions[axis] < 0;
    if (!port->is_resized) return;
    /* With one channel both layouts hold the same values, so the file's fixed sizes choose. */
    if (!fits(&input, layout) && input.rank > 2) input = tensor_moved(input, 1, input.rank - 1);
    if (!fits(&input, layout)) fail("the shape of input %s does not fit the .tflite file", input.name);
    for (int axis = 0; axis < input.rank; axis++) layout->dimensions[axis] = (int32_t)input.shape[axis];
}

static void compile(void) {
    CALL(CreateCompiledModel, environment, model, options, &compiled);
    for (size_t index = 0; index < inputs.count; index++) {
        const Layout *layout = &inputs.ports[index].type.layout;
        if (!inputs.ports[index].is_resized) continue;
        CALL(CompiledModelResizeInputTensor, compiled, signature_index, index, layout->dimensions, layout->rank);
    }
    layouts = allocate(outputs.count, sizeof(Layout));
    CALL(GetCompiledModelOutputTensorLayouts, compiled, signature_index, outputs.count, layouts, true);
    for (size_t index = 0; index < outputs.count; index++) outputs.ports[index].type.layout = layouts[index];
}

static void *make_buffer(Port *port) {
    const char *name;
    CALL(GetTensorName, port->handle, &name);
    Type type = TYPE_FLOAT32;
    while (ELEMENTS[type] != port->type.element) {
        if (type++ == TYPE_UINT64) fail("%s has LiteRT's type %d, which the runner does not know", name, port->type.element);
    }
    size_t shape[LITERT_MAX_RANK];
    for (int axis = 0; axis < (int)port->type.layout.rank; axis++) shape[axis] = (size_t)port->type.layout.dimensions[axis];
    port->tensor = tensor_of(name, type, (int)port->type.layout.rank, shape, NULL);
    port->tensor.data = allocate(tensor_count(&port->tensor), type_size(type));
    int kind;
    CALL(GetQuantizationTypeId, port->handle, &kind);
    if (kind > PER_TENSOR) fail("%s has more than one scale, which the runner does not take of LiteRT", name);
    Quantisation quantisation = {0};
    if (kind == PER_TENSOR) CALL(GetPerTensorQuantization, port->handle, &quantisation);
    port->scale = quantisation.scale;
    port->zero_point = (int32_t)quantisation.zero_point;
    port->tensor.scale_count = port->scale != 0;
    port->tensor.scales = &port->scale;
    port->tensor.zero_points = &port->zero_point;
    void *buffer;
    size_t bytes = tensor_count(&port->tensor) * type_size(type);
    CALL(CreateTensorBufferFromHostMemory, &port->type, port->tensor.data, bytes, NULL, &buffer);
    return buffer;
}

static void make_buffers(Side *side) {
    side->buffers = allocate(side->count, sizeof(void *));
    for (size_t index = 0; index < side->count; index++) side->buffers[index] = make_buffer(&side->ports[index]);
}

static void ask_for_trace(const char *folder) {
    TRACE_CALLS(FIND)
    char *path = text_of("%s/events.tsv", folder);
    trace = fopen(path, "w");
    if (trace == NULL) fail("%s cannot be written", path);
    free(path);
    void *profiling;
    CALL(CreateOpaqueOptions, "runtime_options_string", text_of("enable_profiling = true\n"), free, &profiling);
    CALL(AddOpaqueOptions, options, profiling);
}

/* A line for each event of the last run, and then an empty one. */
static void write_events(void) {
    int count;
    CALL(GetNumProfilerEvents, profiler, &count);
    Event *events = allocate((size_t)count, sizeof(Event));
    CALL(GetProfilerEvents, profiler, count, events);
    for (const Event *one = events; one < events + count; one++) {
        fprintf(trace, "%d\t%" PRIu64 "\t%" PRIu64 "\t%" PRIu64 "\t%s\n", one->type, one->subgraph, one->node, one->elapsed_us, one->tag);
    }
    fputc('\n', trace);
    free(events);
    CALL(ResetProfiler, profiler);
    CALL(StartProfiler, profiler);
}

void runtime_load(const Job *given) {
    job = given;
    void *cpu_options;
    CALL(CreateEnvironment, 0, NULL, &environment);
    char *path = text_of("%s/model.tflite", job->model);
    CALL(CreateModelFromFile, environment, path, &model);
    free(path);
    CALL(GetModelSubgraph, model, 0, &subgraph);
    CALL(CreateOptions, &options);
    CALL(SetOptionsHardwareAccelerators, options, ON_THE_CPU);
    CALL(CreateOpaqueOptions, "xnnpack", text_of("num_threads = %d\n", job->threads), free, &cpu_options);
    CALL(AddOpaqueOptions, options, cpu_options);
    const char *trace_folder = setting("trace", NULL);
    if (trace_folder != NULL) ask_for_trace(trace_folder);
    find_ports();
    find_places();
    for (int index = 0; index < job->input_count; index++) {
        if (inputs.places[index].port != NULL) fill_dynamic_sizes(inputs.places[index].port, fed(index));
    }
    compile();
    make_buffers(&inputs);
    make_buffers(&outputs);
    if (trace != NULL) {
        CALL(CompiledModelGetProfiler, compiled, &profiler);
        CALL(StartProfiler, profiler);
    }
    printf("threads: %d\n", job->threads);
}

void runtime_set_inputs(void) {
    for (int index = 0; index < job->input_count; index++) {
        Tensor input = fed(index);
        if (inputs.places[index].port != NULL) tensor_copy(&input, &inputs.places[index].port->tensor);
    }
}

void runtime_run(void) {
    CALL(RunCompiledModel, compiled, signature_index, inputs.count, inputs.buffers, outputs.count, outputs.buffers);
}

int runtime_output_count(void) { return outputs.place_count; }

Tensor runtime_output(int index) {
    const Port *port = outputs.places[index].port;
    Tensor output = port->tensor;
    /* An output that shrinks still fits its buffer, so LiteRT says nothing. */
    CALL(GetCompiledModelOutputTensorLayouts, compiled, signature_index, outputs.count, layouts, false);
    if (!fits(&output, &layouts[port - outputs.ports])) fail("output %s changed its shape: " NEEDS_PYTHON, output.name);
    return outputs.places[index].has_channels_last ? tensor_moved(output, output.rank - 1, 1) : output;
}

void runtime_release(void) {
    if (trace != NULL) write_events();
}

void runtime_close(void) {
    if (trace != NULL && fclose(trace) != 0) fail("the trace was not written to its end");
    destroy_compiled_model(compiled);
}
