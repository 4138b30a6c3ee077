/* Rockchip's NPUs, through librknnrt. `--set cores=MASK` chooses among the cores. `--set trace=FILE`
 * writes the runtime's table of operators and their times after each run, which slows the runs. */
#include "output_order.h"
#include "runner.h"

#include <dlfcn.h>
#include <errno.h>
#include <rknn_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CALLS(X)                                                                                                       \
    X(rknn_init) X(rknn_query) X(rknn_set_core_mask) X(rknn_inputs_set) X(rknn_run) X(rknn_outputs_get)                \
    X(rknn_outputs_release) X(rknn_destroy)
static struct { CALLS(CALL_FIELD) } api;

#define MUST(call, ...) must(#call, api.call(__VA_ARGS__))

static const Job *job;
static rknn_context context;
static rknn_input input;
/* The job's input with its axes in the runtime's order, and the copy of it that `input` hands over. */
static Tensor source, staged;
static uint32_t output_count;
static rknn_output *outputs;
/* The same memory as `outputs`, in the order of the user's model. */
static Tensor *output_views;
static bool has_outputs;
static FILE *trace;

static void must(const char *call, int status) {
    if (status != RKNN_SUCC) fail("%s failed with %d", call, status);
}

/* Only a loaded model can be asked for the version, so it is read from the library's file. */
static void print_version(void) {
    static const char before[] = "librknnrt version: ";
    Dl_info library;
    if (!dladdr(find_call("rknn_init"), &library)) fail("the file of librknnrt cannot be found");
    size_t size;
    char *file = read_file(library.dli_fname, &size);
    const char *found = memmem(file, size, before, strlen(before));
    const char *version = found ? found + strlen(before) : "of an unknown version";
    printf("runtime: librknnrt %.*s\n", (int)strcspn(version, "\n"), version);
    free(file);
}

void runtime_open(void) {
    open_library((const char *[]){"librknnrt.so", NULL});
    CALLS(CALL_FIND)
    print_version();
}

static void choose_cores(const char *text) {
    static const char *const masks[] = {"0", "1", "2", "3", "4", "7", "65535", NULL};
    const char *const *known = masks;
    while (*known && strcmp(*known, text) != 0) known++;
    if (!*known) fail("`cores` is a mask: 1, 2 or 4 for one core, 3 for two, 7 for all three; not `%s`", text);
    rknn_core_mask mask = (rknn_core_mask)atoi(text);
    int status = api.rknn_set_core_mask(context, mask);
    /* A chip with one core refuses every mask, and one core is what these ask for. */
    if (mask != RKNN_NPU_CORE_AUTO && mask != RKNN_NPU_CORE_0) must("rknn_set_core_mask", status);
}

/* The runtime normalises and quantises what it is given. It takes four dimensions with the channels last. */
static void prepare_input(void) {
    rknn_tensor_attr attribute = {.index = 0};
    MUST(rknn_query, context, RKNN_QUERY_INPUT_ATTR, &attribute, sizeof attribute);
    source = job->inputs[0];
    size_t count = tensor_count(&source);
    if (count != attribute.n_elems) fail("the model takes %u values, and a sample has %zu", attribute.n_elems, count);
    input.fmt = attribute.fmt;
    if (source.rank == 4) {
        source = tensor_moved(source, 1, 3);
        input.fmt = RKNN_TENSOR_NHWC;
    }
    Type type = source.type == TYPE_UINT8 ? TYPE_UINT8 : TYPE_FLOAT32;
    staged = tensor_of(source.name, type, source.rank, source.shape, allocate(count, type_size(type)));
    input.type = type == TYPE_UINT8 ? RKNN_TENSOR_UINT8 : RKNN_TENSOR_FLOAT32;
    input.buf = staged.data;
    input.size = (uint32_t)(count * type_size(type));
}

/* The runtime removes the padding and the quantisation of outputs that are wanted as floats. */
static void prepare_outputs(void) {
    outputs = allocate(output_count, sizeof *outputs);
    output_views = allocate(output_count, sizeof *output_views);
    for (uint32_t index = 0; index < output_count; index++) {
        rknn_tensor_attr attribute = {.index = index};
        MUST(rknn_query, context, RKNN_QUERY_OUTPUT_ATTR, &attribute, sizeof attribute);
        size_t count = attribute.n_elems;
        float *values = allocate(count, sizeof *values);
        uint32_t size = (uint32_t)(count * sizeof *values);
        outputs[index] = (rknn_output){.want_float = 1, .is_prealloc = 1, .index = index, .buf = values, .size = size};
        output_views[index] = tensor_of(text_of("%s", attribute.name), TYPE_FLOAT32, 1, &count, values);
    }
    order_outputs(output_views, (int)output_count);
}

void runtime_load(const Job *given) {
    job = given;
    const char *trace_path = setting("trace", NULL);
    if (trace_path && !(trace = fopen(trace_path, "w"))) fail("%s cannot be written: %s", trace_path, strerror(errno));
    /* A size of 0 says that this is a path. */
    MUST(rknn_init, &context, (void *)job->model, 0, trace ? RKNN_FLAG_COLLECT_PERF_MASK : 0, NULL);
    choose_cores(setting("cores", "1"));
    rknn_input_output_num counts;
    MUST(rknn_query, context, RKNN_QUERY_IN_OUT_NUM, &counts, sizeof counts);
    if (counts.n_input != 1 || job->input_count != 1) fail("Rockchip's runner takes models with one input");
    output_count = counts.n_output;
    prepare_input();
    prepare_outputs();
}

void runtime_set_inputs(void) {
    tensor_copy(&source, &staged);
    MUST(rknn_inputs_set, context, 1, &input);
}

void runtime_run(void) { MUST(rknn_run, context, NULL); }

int runtime_output_count(void) { return (int)output_count; }

Tensor runtime_output(int index) {
    if (!has_outputs) MUST(rknn_outputs_get, context, output_count, outputs, NULL);
    has_outputs = true;
    return output_views[index];
}

static void append_to_trace(void) {
    /* The table is valid only once the outputs have been fetched. */
    runtime_output(0);
    rknn_perf_detail detail = {0};
    MUST(rknn_query, context, RKNN_QUERY_PERF_DETAIL, &detail, sizeof detail);
    if (!detail.perf_data) fail("librknnrt gave no table of operators");
    if (fprintf(trace, "%.*s\n", (int)detail.data_len, detail.perf_data) < 0 || fflush(trace) != 0) {
        fail("the trace cannot be written: %s", strerror(errno));
    }
}

void runtime_release(void) {
    if (trace) append_to_trace();
    if (has_outputs) MUST(rknn_outputs_release, context, output_count, outputs);
    has_outputs = false;
}

void runtime_close(void) {
    if (trace) fclose(trace);
    MUST(rknn_destroy, context);
}
