/* The BPU of D-Robotics' RDK X5, through libdnn. */
#include "output_order.h"
#include "runner.h"

#include <hb_dnn.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define CALLS(X)                                                                                                       \
    X(hbDNNGetVersion) X(hbDNNInitializeFromFiles) X(hbDNNGetModelNameList) X(hbDNNGetModelHandle)                     \
    X(hbDNNGetInputCount) X(hbDNNGetInputTensorProperties) X(hbDNNGetOutputCount) X(hbDNNGetOutputName)                \
    X(hbDNNGetOutputTensorProperties) X(hbDNNInfer) X(hbDNNWaitTaskDone) X(hbDNNReleaseTask) X(hbDNNRelease)           \
    X(hbSysAllocCachedMem) X(hbSysFlushMem) X(hbSysFreeMem)
static struct { CALLS(CALL_FIELD) } api;

#define MUST(call, ...) must(#call, api.call(__VA_ARGS__))

static const Job *job;
static hbPackedDNNHandle_t packed;
static hbDNNHandle_t model;
static hbDNNTaskHandle_t task;
static hbDNNTensor input, *outputs;
static int32_t output_count;
/* The same memory as `input` and `outputs`. The outputs are in the order of the user's model. */
static Tensor input_view, *output_views;
static bool are_outputs_synced;

static void must(const char *call, int32_t status) {
    if (status != 0) fail("%s failed with %d", call, (int)status);
}

void runtime_open(void) {
    open_library((const char *[]){"libdnn.so", NULL});
    CALLS(CALL_FIND)
    const char *version = api.hbDNNGetVersion();
    printf("runtime: libdnn %s\n", version);
    unsigned major = 0, minor = 0;
    sscanf(version + strcspn(version, "0123456789"), "%u.%u", &major, &minor);
    /* The structures of 1.23 and 1.24 are the same. Of other versions that is not known. */
    bool is_same = minor == HB_DNN_VERSION_MINOR || (minor == 24 && HB_DNN_VERSION_MINOR == 23);
    if (major != HB_DNN_VERSION_MAJOR || !is_same) {
        fail("libdnn is version %s, and the runner was built with the headers of %u.%u; "
             "supply the board's /usr/include/dnn as the source `hb-dnn-headers`",
             version, HB_DNN_VERSION_MAJOR, HB_DNN_VERSION_MINOR);
    }
}

static Type type_of(const char *name, int32_t type) {
    switch (type) {
    case HB_DNN_IMG_TYPE_Y:
    case HB_DNN_IMG_TYPE_NV12:
    case HB_DNN_TENSOR_TYPE_U8: return TYPE_UINT8;
    case HB_DNN_TENSOR_TYPE_S8: return TYPE_INT8;
    case HB_DNN_TENSOR_TYPE_U16: return TYPE_UINT16;
    case HB_DNN_TENSOR_TYPE_S16: return TYPE_INT16;
    case HB_DNN_TENSOR_TYPE_U32: return TYPE_UINT32;
    case HB_DNN_TENSOR_TYPE_S32: return TYPE_INT32;
    case HB_DNN_TENSOR_TYPE_U64: return TYPE_UINT64;
    case HB_DNN_TENSOR_TYPE_S64: return TYPE_INT64;
    case HB_DNN_TENSOR_TYPE_F16: return TYPE_FLOAT16;
    case HB_DNN_TENSOR_TYPE_F32: return TYPE_FLOAT32;
    case HB_DNN_TENSOR_TYPE_F64: return TYPE_FLOAT64;
    default: fail("tensor `%s` has libdnn's type %d, which the runner cannot convert", name, (int)type);
    }
}

static void add_scales(Tensor *view, const hbDNNTensorProperties *properties) {
    if (properties->quantiType == NONE) return;
    bool is_shift = properties->quantiType == SHIFT;
    int32_t count = is_shift ? properties->shift.shiftLen : properties->scale.scaleLen;
    int32_t zero_count = is_shift ? 0 : properties->scale.zeroPointLen;
    int axis = properties->quantizeAxis;
    bool is_along_axis = axis >= 0 && axis < view->rank && (size_t)count == view->shape[axis];
    if ((count != 1 && !is_along_axis) || (zero_count > 1 && zero_count != count)) {
        fail("the %d scales of tensor `%s` do not fit its axis %d", (int)count, view->name, axis);
    }
    float *scales = allocate((size_t)count, sizeof *scales);
    int32_t *zero_points = allocate((size_t)count, sizeof *zero_points);
    for (int32_t index = 0; index < count; index++) {
        scales[index] = is_shift ? ldexpf(1, -properties->shift.shiftData[index]) : properties->scale.scaleData[index];
        if (zero_count > 0) zero_points[index] = properties->scale.zeroPointData[zero_count == 1 ? 0 : index];
    }
    view->scale_count = (size_t)count;
    view->scale_axis = count == 1 ? 0 : axis;
    view->scales = scales;
    view->zero_points = zero_points;
}

/* Gives a tensor its memory, and returns the valid values in it without the BPU's padding. */
static Tensor allocate_tensor(const char *name, hbDNNTensor *tensor) {
    const hbDNNTensorProperties *properties = &tensor->properties;
    int rank = properties->validShape.numDimensions;
    if (rank < 1 || rank > HB_DNN_TENSOR_MAX_DIMENSIONS) fail("tensor `%s` has %d dimensions", name, rank);
    size_t valid[MAX_RANK] = {0}, aligned[MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++) {
        valid[axis] = (size_t)properties->validShape.dimensionSize[axis];
        aligned[axis] = (size_t)properties->alignedShape.dimensionSize[axis];
        if (valid[axis] > aligned[axis]) fail("tensor `%s` is larger than its aligned shape", name);
    }
    if (properties->tensorType == HB_DNN_IMG_TYPE_NV12) {
        /* Its shape counts three channels. In memory, half as many rows of U and V follow those of Y. */
        int rows = properties->tensorLayout == HB_DNN_LAYOUT_NHWC ? 1 : 2;
        if (valid[rows] != aligned[rows]) fail("NV12 input `%s` has rows of padding", name);
        aligned[0] = valid[0] = valid[rows] * 3 / 2;
        valid[1] = valid[rows + 1];
        aligned[1] = aligned[rows + 1];
        rank = 2;
    }
    Tensor view = tensor_of(name, type_of(name, properties->tensorType), rank, aligned, NULL);
    size_t size = (size_t)properties->alignedByteSize;
    if (tensor_count(&view) * type_size(view.type) > size) fail("tensor `%s` does not fit its %zu bytes", name, size);
    MUST(hbSysAllocCachedMem, &tensor->sysMem[0], (uint32_t)size);
    view.data = tensor->sysMem[0].virAddr;
    memcpy(view.shape, valid, (size_t)rank * sizeof *valid);
    return view;
}

void runtime_load(const Job *given) {
    job = given;
    const char *files[] = {job->model};
    const char **names;
    int32_t model_count, input_count;
    MUST(hbDNNInitializeFromFiles, &packed, files, 1);
    MUST(hbDNNGetModelNameList, &names, &model_count, packed);
    if (model_count != 1) fail("%s holds %d models, and the runner takes one", job->model, (int)model_count);
    MUST(hbDNNGetModelHandle, &model, packed, names[0]);

    MUST(hbDNNGetInputCount, &input_count, model);
    if (input_count != 1 || job->input_count != 1) fail("the X5's runner takes models with one input");
    MUST(hbDNNGetInputTensorProperties, &input.properties, model, 0);
    /* The library takes NV12 in one piece or two, whichever the model states. */
    if (input.properties.tensorType == HB_DNN_IMG_TYPE_NV12_SEPARATE) {
        input.properties.tensorType = HB_DNN_IMG_TYPE_NV12;
    }
    input_view = allocate_tensor(job->inputs[0].name, &input);
    memset(input_view.data, 0, (size_t)input.properties.alignedByteSize);
    /* Pixels go in as they are. */
    if (job->inputs[0].type != TYPE_UINT8) add_scales(&input_view, &input.properties);

    MUST(hbDNNGetOutputCount, &output_count, model);
    outputs = allocate((size_t)output_count, sizeof *outputs);
    output_views = allocate((size_t)output_count, sizeof *output_views);
    for (int32_t index = 0; index < output_count; index++) {
        const char *name;
        MUST(hbDNNGetOutputName, &name, model, index);
        MUST(hbDNNGetOutputTensorProperties, &outputs[index].properties, model, index);
        output_views[index] = allocate_tensor(name, &outputs[index]);
        add_scales(&output_views[index], &outputs[index].properties);
    }
    order_outputs(output_views, output_count);
}

void runtime_set_inputs(void) {
    tensor_copy(&job->inputs[0], &input_view);
    MUST(hbSysFlushMem, &input.sysMem[0], HB_SYS_MEM_CACHE_CLEAN);
}

void runtime_run(void) {
    hbDNNInferCtrlParam control;
    HB_DNN_INITIALIZE_INFER_CTRL_PARAM(&control);
    MUST(hbDNNInfer, &task, &outputs, &input, model, &control);
    MUST(hbDNNWaitTaskDone, task, 0);
}

int runtime_output_count(void) { return output_count; }

Tensor runtime_output(int index) {
    if (!are_outputs_synced) {
        for (int32_t place = 0; place < output_count; place++) {
            MUST(hbSysFlushMem, &outputs[place].sysMem[0], HB_SYS_MEM_CACHE_INVALIDATE);
        }
        are_outputs_synced = true;
    }
    return output_views[index];
}

void runtime_release(void) {
    MUST(hbDNNReleaseTask, task);
    /* With a task's handle, hbDNNInfer would add to that task. */
    task = NULL;
    are_outputs_synced = false;
}

void runtime_close(void) {
    MUST(hbSysFreeMem, &input.sysMem[0]);
    for (int32_t index = 0; index < output_count; index++) MUST(hbSysFreeMem, &outputs[index].sysMem[0]);
    MUST(hbDNNRelease, packed);
}
