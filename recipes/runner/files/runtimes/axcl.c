/* The first of Axera's PCIe cards, through AXCL. The copies to and from the card are outside the timed call. */
#include "output_order.h"
#include "runner.h"

#include <axcl.h>
#include <stdio.h>
#include <stdlib.h>

#define CALLS(X)                                                                                                       \
    X(axclInit) X(axclFinalize) X(axclrtGetVersion) X(axclrtGetDeviceList) X(axclrtSetDevice) X(axclrtMalloc)          \
    X(axclrtMemcpy) X(axclrtFree) X(axclrtEngineInit) X(axclrtEngineFinalize) X(axclrtEngineLoadFromFile)              \
    X(axclrtEngineUnload) X(axclrtEngineCreateContext) X(axclrtEngineGetIOInfo) X(axclrtEngineDestroyIOInfo)           \
    X(axclrtEngineCreateIO) X(axclrtEngineDestroyIO) X(axclrtEngineGetNumInputs) X(axclrtEngineGetNumOutputs)          \
    X(axclrtEngineGetInputSizeByIndex) X(axclrtEngineGetOutputSizeByIndex) X(axclrtEngineGetOutputNameByIndex)         \
    X(axclrtEngineGetOutputDims) X(axclrtEngineSetInputBufferByIndex) X(axclrtEngineSetOutputBufferByIndex)            \
    X(axclrtEngineGetOutputDataType) X(axclrtEngineExecute) X(axclrtResetDevice)
static struct { CALLS(CALL_FIELD) } api;

#define MUST(call, ...) must(#call, api.call(__VA_ARGS__))

/* A model of static shapes has one group of them. */
#define SHAPE_GROUP 0

/* A tensor's memory on the card, and its copy here. */
typedef struct {
    void *card, *host;
    size_t size;
} Buffer;

static int32_t card;
static bool has_card;
static uint64_t model, context;
static axclrtEngineIOInfo info;
static axclrtEngineIO io;
static Buffer input, *outputs;
static uint32_t output_count;
/* The outputs' copies, in the order of the user's model. */
static Tensor *output_views;
static bool are_outputs_copied;

static void must(const char *call, axclError status) {
    if (status != AXCL_SUCC) fail("%s failed with 0x%08X", call, (unsigned)status);
}

/* AXCL aborts a process that ends with a card in use, as it would after `check` or a failure. */
static void leave_card(void) {
    if (!has_card) return;
    api.axclrtResetDevice(card);
    api.axclFinalize();
}

/* Starting the card is here, so that `check` sees a missing one and `load_ms` leaves it out. */
void runtime_open(void) {
    open_library((const char *[]){"libaxcl_rt.so", "/usr/lib/axcl/libaxcl_rt.so", NULL});
    CALLS(CALL_FIND)
    MUST(axclInit, NULL);
    int32_t major, minor, patch;
    MUST(axclrtGetVersion, &major, &minor, &patch);
    printf("runtime: AXCL %d.%d.%d\n", (int)major, (int)minor, (int)patch);
    axclrtDeviceList cards = {0};
    MUST(axclrtGetDeviceList, &cards);
    if (cards.num == 0) fail("AXCL finds no card; see whether `lspci` lists it, and whether its driver is loaded");
    card = cards.devices[0];
    MUST(axclrtSetDevice, card);
    has_card = true;
    atexit(leave_card);
}

static Type type_of(const char *name, axclrtEngineDataType type) {
    switch (type) {
    case AXCL_DATA_TYPE_INT8: return TYPE_INT8;
    case AXCL_DATA_TYPE_UINT8: return TYPE_UINT8;
    case AXCL_DATA_TYPE_INT16: return TYPE_INT16;
    case AXCL_DATA_TYPE_UINT16: return TYPE_UINT16;
    case AXCL_DATA_TYPE_INT32: return TYPE_INT32;
    case AXCL_DATA_TYPE_UINT32: return TYPE_UINT32;
    case AXCL_DATA_TYPE_INT64: return TYPE_INT64;
    case AXCL_DATA_TYPE_UINT64: return TYPE_UINT64;
    case AXCL_DATA_TYPE_FP16: return TYPE_FLOAT16;
    case AXCL_DATA_TYPE_BF16: return TYPE_BFLOAT16;
    case AXCL_DATA_TYPE_FP32: return TYPE_FLOAT32;
    case AXCL_DATA_TYPE_FP64: return TYPE_FLOAT64;
    default: fail("output `%s` has AXCL's type %d, which the runner cannot convert", name, (int)type);
    }
}

static Tensor bind_output(uint32_t index) {
    const char *name = api.axclrtEngineGetOutputNameByIndex(info, index);
    if (!name) fail("axclrtEngineGetOutputNameByIndex failed");
    axclrtEngineIODims dimensions;
    axclrtEngineDataType type;
    MUST(axclrtEngineGetOutputDims, info, SHAPE_GROUP, index, &dimensions);
    MUST(axclrtEngineGetOutputDataType, info, index, &type);
    size_t count = 1;
    for (int32_t axis = 0; axis < dimensions.dimCount; axis++) count *= (size_t)dimensions.dims[axis];
    Tensor view = tensor_of(name, type_of(name, type), 1, &count, NULL);
    Buffer *buffer = &outputs[index];
    buffer->size = (size_t)api.axclrtEngineGetOutputSizeByIndex(info, SHAPE_GROUP, index);
    /* AXCL states no strides, so any padding could not be undone. */
    if (buffer->size != count * type_size(view.type)) {
        fail("output `%s` has %zu bytes for %zu values of %s", name, buffer->size, count, type_name(view.type));
    }
    view.data = buffer->host = allocate(buffer->size, 1);
    MUST(axclrtMalloc, &buffer->card, buffer->size, AXCL_MEM_MALLOC_HUGE_FIRST);
    MUST(axclrtEngineSetOutputBufferByIndex, io, index, buffer->card, buffer->size);
    return view;
}

void runtime_load(const Job *job) {
    MUST(axclrtEngineInit, AXCL_VNPU_DISABLE);
    MUST(axclrtEngineLoadFromFile, job->model, &model);
    MUST(axclrtEngineCreateContext, model, &context);
    MUST(axclrtEngineGetIOInfo, model, &info);
    MUST(axclrtEngineCreateIO, info, &io);
    uint32_t input_count = api.axclrtEngineGetNumInputs(info);
    if (input_count != 1 || job->input_count != 1) fail("Axera's runner takes models with one input");
    input.host = job->inputs[0].data;
    input.size = (size_t)api.axclrtEngineGetInputSizeByIndex(info, SHAPE_GROUP, 0);
    size_t given = tensor_count(&job->inputs[0]) * type_size(job->inputs[0].type);
    if (input.size != given) fail("the model takes %zu bytes, and a sample has %zu", input.size, given);
    MUST(axclrtMalloc, &input.card, input.size, AXCL_MEM_MALLOC_HUGE_FIRST);
    MUST(axclrtEngineSetInputBufferByIndex, io, 0, input.card, input.size);

    output_count = api.axclrtEngineGetNumOutputs(info);
    outputs = allocate(output_count, sizeof *outputs);
    output_views = allocate(output_count, sizeof *output_views);
    for (uint32_t index = 0; index < output_count; index++) output_views[index] = bind_output(index);
    order_outputs(output_views, (int)output_count);
}

void runtime_set_inputs(void) { MUST(axclrtMemcpy, input.card, input.host, input.size, AXCL_MEMCPY_HOST_TO_DEVICE); }

void runtime_run(void) { MUST(axclrtEngineExecute, model, context, SHAPE_GROUP, io); }

int runtime_output_count(void) { return (int)output_count; }

Tensor runtime_output(int index) {
    if (!are_outputs_copied) {
        for (Buffer *output = outputs; output < outputs + output_count; output++) {
            MUST(axclrtMemcpy, output->host, output->card, output->size, AXCL_MEMCPY_DEVICE_TO_HOST);
        }
        are_outputs_copied = true;
    }
    return output_views[index];
}

void runtime_release(void) { are_outputs_copied = false; }

void runtime_close(void) {
    MUST(axclrtFree, input.card);
    for (uint32_t index = 0; index < output_count; index++) MUST(axclrtFree, outputs[index].card);
    MUST(axclrtEngineDestroyIO, io);
    MUST(axclrtEngineDestroyIOInfo, info);
    MUST(axclrtEngineUnload, model);
    must("axclrtEngineFinalize", api.axclrtEngineFinalize());
    has_card = false;
    MUST(axclrtResetDevice, card);
    must("axclFinalize", api.axclFinalize());
}
