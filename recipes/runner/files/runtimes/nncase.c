/* nncase, for the KPU of the Kendryte K230.
 *
 * Its C API takes only opaque pointers, and its header is C++, so the calls are declared here. The simulator is a shared
 * library. The board's runtime is static archives: NNCASE_LINKED builds for those, with `nncase_k230.cpp`.
 */
#include "runner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    void *buffer;
    uint32_t start, size_bytes;
} Slice;

enum { MAP_READ = 1, MAP_WRITE = 2 };

/* All but `dtype_get_typecode` return 0, or a negated error number. */
#define CALLS(X)                                                                                       \
    X(object_release, (void *))                                                                        \
    X(interp_create, (void **))                                                                        \
    X(interp_free, (void *))                                                                           \
    X(interp_load_model, (void *, void *, uint32_t, bool))                                             \
    X(interp_get_entry_func, (void *, void **))                                                        \
    X(func_get_params_size, (void *, uint32_t *))                                                      \
    X(func_invoke, (void *, void **, uint32_t, void **))                                               \
    X(buffer_allocator_get_host, (void **))                                                            \
    X(buffer_allocator_alloc, (void *, uint32_t, void *, void **))                                     \
    X(buffer_as_host, (void *, void **))                                                               \
    X(host_buffer_map, (void *, int, void **, uint32_t *))                                             \
    X(host_buffer_unmap, (void *))                                                                     \
    X(dtype_create_prime, (uint8_t, void **))                                                          \
    X(dtype_get_typecode, (void *))                                                                    \
    X(value_is_tensor, (void *, bool *))                                                               \
    X(tensor_create, (void *, const uint32_t *, uint32_t, const uint32_t *, uint32_t, Slice *, void **)) \
    X(tensor_get_dtype, (void *, void **))                                                             \
    X(tensor_get_buffer, (void *, Slice *))                                                            \
    X(tensor_get_dims, (void *, uint32_t *, uint32_t *))                                               \
    X(tensor_get_strides, (void *, uint32_t *, uint32_t *))                                            \
    X(tuple_get_fields, (void *, void **, uint32_t *))

#define FIELD(name, parameters) int(*name) parameters;
static struct {
    CALLS(FIELD)
    /* Makes what the CPU wrote visible to the KPU. The simulator has no need of it. */
    int (*write_back)(void *host_buffer);
} api;

#ifdef NNCASE_LINKED
#define DECLARE(name, parameters) int nncase_##name parameters;
#define FIND(name, parameters) api.name = nncase_##name;
CALLS(DECLARE)
const char *k230_nncase_version(void);
int k230_allocate_shared(void *allocator, uint32_t bytes, void *options, void **buffer);
int k230_write_back(void *host_buffer);
void k230_free_pool(void);

void runtime_open(void) {
    CALLS(FIND)
    api.buffer_allocator_alloc = k230_allocate_shared;
    api.write_back = k230_write_back;
    printf("runtime: nncase %s\n", k230_nncase_version());
}
#else
#define FIND(name, parameters) api.name = (int(*) parameters)find_call("nncase_" #name);

void runtime_open(void) {
    open_library((const char *[]){"libNncase.Runtime.Native.so", NULL});
    CALLS(FIND)
    puts("runtime: nncase simulator");
}
#endif

static const uint8_t TYPECODES[] = {
    [TYPE_BOOL] = 0,     [TYPE_INT8] = 2,     [TYPE_INT16] = 3,     [TYPE_INT32] = 4,  [TYPE_INT64] = 5,
    [TYPE_UINT8] = 6,    [TYPE_UINT16] = 7,   [TYPE_UINT32] = 8,    [TYPE_UINT64] = 9, [TYPE_FLOAT16] = 10,
    [TYPE_FLOAT32] = 11, [TYPE_FLOAT64] = 12, [TYPE_BFLOAT16] = 13,
};

static const Job *job;
static void *interpreter, *function;
/* For each input, its tensor and that one's buffer. */
static void **inputs, **input_buffers;
/* Of the last run: one tensor or a tuple of them, and the buffer of the output that was last asked for. */
static void *result, *mapped;

static void check(int status, const char *what) {
    if (status != 0) fail("%s: nncase returned %d", what, status);
}

static uint32_t bytes_of(const Tensor *tensor) {
    size_t bytes = tensor_count(tensor) * type_size(tensor->type);
    if (bytes > UINT32_MAX) fail("input %s is too large for nncase", tensor->name);
    return (uint32_t)bytes;
}

static void create_input(int index) {
    const Tensor *input = &job->inputs[index];
    const char *what = "there is no memory for the input";
    uint32_t shape[MAX_RANK], strides[MAX_RANK], rank = (uint32_t)input->rank;
    for (uint32_t axis = 0; axis < rank; axis++) {
        shape[axis] = (uint32_t)input->shape[axis];
        strides[axis] = (uint32_t)(input->strides[axis] / type_size(input->type));
    }
    Slice slice = {.size_bytes = bytes_of(input)};
    void *allocator, *type;
    check(api.buffer_allocator_get_host(&allocator), what);
    check(api.buffer_allocator_alloc(allocator, slice.size_bytes, NULL, &slice.buffer), what);
    check(api.buffer_as_host(slice.buffer, &input_buffers[index]), what);
    check(api.dtype_create_prime(TYPECODES[input->type], &type), what);
    check(api.tensor_create(type, shape, rank, strides, rank, &slice, &inputs[index]), what);
    api.object_release(type);
    api.object_release(slice.buffer);
}

void runtime_load(const Job *given) {
    const char *what = "the model did not load, perhaps because another version of nncase compiled it";
    job = given;
    size_t size;
    void *code = read_file(job->model, &size);
    if (size > UINT32_MAX) fail("%s is too large for nncase", job->model);
    check(api.interp_create(&interpreter), what);
    check(api.interp_load_model(interpreter, code, (uint32_t)size, true), what);
    free(code);
    uint32_t count;
    check(api.interp_get_entry_func(interpreter, &function), what);
    check(api.func_get_params_size(function, &count), what);
    if (count != (uint32_t)job->input_count) fail("the model takes %u inputs, and got %d", count, job->input_count);
    inputs = allocate(count, sizeof *inputs);
    input_buffers = allocate(count, sizeof *input_buffers);
    for (int index = 0; index < job->input_count; index++) create_input(index);
}

void runtime_set_inputs(void) {
    const char *what = "the input could not be written";
    for (int index = 0; index < job->input_count; index++) {
        void *data;
        check(api.host_buffer_map(input_buffers[index], MAP_WRITE, &data, NULL), what);
        memcpy(data, job->inputs[index].data, bytes_of(&job->inputs[index]));
        check(api.host_buffer_unmap(input_buffers[index]), what);
        if (api.write_back != NULL) check(api.write_back(input_buffers[index]), what);
    }
}

void runtime_run(void) {
    check(api.func_invoke(function, inputs, (uint32_t)job->input_count, &result), "the model did not run");
}

static const char *const UNREADABLE = "an output could not be read";

static bool is_tensor(void *value) {
    bool answer;
    check(api.value_is_tensor(value, &answer), UNREADABLE);
    return answer;
}

int runtime_output_count(void) {
    if (is_tensor(result)) return 1;
    uint32_t count = UINT32_MAX;
    check(api.tuple_get_fields(result, NULL, &count), UNREADABLE);
    return (int)count;
}

static void unmap_output(void) {
    if (mapped == NULL) return;
    check(api.host_buffer_unmap(mapped), UNREADABLE);
    api.object_release(mapped);
    mapped = NULL;
}

static Type type_of(void *tensor) {
    void *described;
    check(api.tensor_get_dtype(tensor, &described), UNREADABLE);
    int code = api.dtype_get_typecode(described);
    api.object_release(described);
    for (Type type = TYPE_FLOAT32; type <= TYPE_UINT64; type++) {
        if (TYPECODES[type] == code) return type;
    }
    fail("an output has nncase's type %d, which the runner cannot read", code);
}

static Tensor map_output(void *tensor) {
    if (!is_tensor(tensor)) fail("an output is not a tensor");
    uint32_t shape[MAX_RANK], strides[MAX_RANK], rank = MAX_RANK;
    check(api.tensor_get_dims(tensor, shape, &rank), UNREADABLE);
    check(api.tensor_get_strides(tensor, strides, &rank), UNREADABLE);
    Slice slice;
    void *data;
    check(api.tensor_get_buffer(tensor, &slice), UNREADABLE);
    check(api.buffer_as_host(slice.buffer, &mapped), UNREADABLE);
    api.object_release(slice.buffer);
    check(api.host_buffer_map(mapped, MAP_READ, &data, NULL), UNREADABLE);
    Tensor output = {.name = "of nncase", .type = type_of(tensor), .rank = (int)rank, .data = (char *)data + slice.start};
    for (uint32_t axis = 0; axis < rank; axis++) {
        output.shape[axis] = shape[axis];
        output.strides[axis] = strides[axis] * type_size(output.type);
    }
    return output;
}

Tensor runtime_output(int index) {
    unmap_output();
    if (is_tensor(result)) return map_output(result);
    uint32_t count = (uint32_t)runtime_output_count();
    void **fields = allocate(count, sizeof *fields);
    check(api.tuple_get_fields(result, fields, &count), UNREADABLE);
    Tensor output = map_output(fields[index]);
    for (uint32_t field = 0; field < count; field++) api.object_release(fields[field]);
    free(fields);
    return output;
}

void runtime_release(void) {
    unmap_output();
    api.object_release(result);
    result = NULL;
}

void runtime_close(void) {
    for (int index = 0; index < job->input_count; index++) {
        api.object_release(inputs[index]);
        api.object_release(input_buffers[index]);
    }
    api.interp_free(interpreter);
#ifdef NNCASE_LINKED
    k230_free_pool();
#endif
}
