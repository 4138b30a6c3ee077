/* libdnn. Rows and channels are padded, two outputs are quantised, and the BPU sees only memory that was flushed. */
#include "stub.h"

#include <hb_dnn.h>

#define ALIGNED_WIDTH 16
#define ALIGNED_HUES 8

static bool is_loaded;
static int allocated;
static enum { IDLE, SUBMITTED, DONE } task;
static hbDNNTensorProperties taken;
static hbDNNTensor *pending;
static float scales[HUES] = {0.001f, 0.002f, 0.0005f, 0.004f, 0.003f, 0.0001f};
static int8_t zero_points[HUES] = {100, -100, 0, 50, -128, 127};
static uint8_t shifts[HUES] = {8, 9, 10, 11, 10, 9};

static void *on_bpu(const hbSysMem *memory) { return (void *)(uintptr_t)memory->phyAddr; }

static hbDNNTensorShape shape(int a, int b, int c, int d) {
    return (hbDNNTensorShape){.dimensionSize = {a, b, c, d}, .numDimensions = 4};
}

char const *hbDNNGetVersion(void) { return getenv("STUB_VERSION") ? getenv("STUB_VERSION") : "1.24.5_(3.15.55 HBRT)"; }

int32_t hbDNNInitializeFromFiles(hbPackedDNNHandle_t *packed, char const **files, int32_t count) {
    ENTER(-6000002);
    REQUIRE(!is_loaded && count == 1);
    read_model(files[0]);
    taken.tensorLayout = HB_DNN_LAYOUT_NCHW;
    taken.validShape = taken.alignedShape = shape(1, 3, height, width);
    if (model_says("input_type_rt: featuremap")) {
        taken.tensorType = HB_DNN_TENSOR_TYPE_F32;
        taken.alignedByteSize = 3 * height * width * 4;
    } else if (model_says("input_type_rt: gray")) {
        channels = 1;
        taken.tensorType = HB_DNN_IMG_TYPE_Y;
        taken.tensorLayout = HB_DNN_LAYOUT_NHWC;
        taken.validShape = shape(1, height, width, 1);
        taken.alignedShape = shape(1, height, ALIGNED_WIDTH, 1);
        taken.alignedByteSize = height * ALIGNED_WIDTH;
    } else {
        REQUIRE(model_says("input_type_rt: nv12") && model_says("input_type_train: rgb"));
        taken.tensorType = HB_DNN_IMG_TYPE_NV12;
        taken.alignedShape = shape(1, 3, height, ALIGNED_WIDTH);
        taken.alignedByteSize = height * ALIGNED_WIDTH * 3 / 2;
    }
    if (model_says("norm_type: data_mean_and_scale")) {
        read_numbers("mean_value", mean);
        read_numbers("scale_value", deviation);
        for (int channel = 0; channel < channels; channel++) deviation[channel] = 1 / deviation[channel];
    }
    is_loaded = true;
    *packed = &is_loaded;
    return 0;
}

int32_t hbDNNGetModelNameList(char const ***names, int32_t *count, hbPackedDNNHandle_t packed) {
    static char const *known[] = {"model"};
    ENTER(-6000004);
    REQUIRE(packed == &is_loaded);
    *names = known;
    *count = 1;
    return 0;
}

int32_t hbDNNGetModelHandle(hbDNNHandle_t *model, hbPackedDNNHandle_t packed, char const *name) {
    ENTER(-6000004);
    REQUIRE(packed == &is_loaded && strcmp(name, "model") == 0);
    *model = &taken;
    return 0;
}

int32_t hbDNNGetInputCount(int32_t *count, hbDNNHandle_t model) {
    ENTER(-6000005);
    REQUIRE(model == &taken);
    *count = 1;
    return 0;
}

int32_t hbDNNGetInputTensorProperties(hbDNNTensorProperties *properties, hbDNNHandle_t model, int32_t index) {
    ENTER(-6000005);
    REQUIRE(model == &taken && index == 0);
    *properties = taken;
    return 0;
}

int32_t hbDNNGetOutputCount(int32_t *count, hbDNNHandle_t model) {
    ENTER(-6000005);
    REQUIRE(model == &taken);
    *count = OUTPUTS;
    return 0;
}

int32_t hbDNNGetOutputName(char const **name, hbDNNHandle_t model, int32_t index) {
    ENTER(-6000005);
    REQUIRE(model == &taken);
    *name = NAMES[index];
    return 0;
}

int32_t hbDNNGetOutputTensorProperties(hbDNNTensorProperties *properties, hbDNNHandle_t model, int32_t index) {
    ENTER(-6000005);
    REQUIRE(model == &taken);
    *properties = (hbDNNTensorProperties){.tensorLayout = HB_DNN_LAYOUT_NCHW, .quantizeAxis = 1};
    properties->validShape = shape(1, HUES, height, width);
    properties->alignedShape = shape(1, ALIGNED_HUES, height, ALIGNED_WIDTH);
    properties->alignedByteSize = ALIGNED_HUES * height * ALIGNED_WIDTH * (index == MAP ? 4 : 2);
    if (index == MAP) {
        properties->tensorType = HB_DNN_TENSOR_TYPE_S32;
        properties->quantiType = SCALE;
        properties->scale = (hbDNNQuantiScale){.scaleLen = HUES, .scaleData = scales, .zeroPointLen = HUES, .zeroPointData = zero_points};
    } else if (index == NEGATED) {
        properties->tensorType = HB_DNN_TENSOR_TYPE_S16;
        properties->quantiType = SHIFT;
        properties->shift = (hbDNNQuantiShift){.shiftLen = HUES, .shiftData = shifts};
    } else {
        properties->tensorType = HB_DNN_TENSOR_TYPE_F32;
        properties->validShape = properties->alignedShape = shape(1, HUES, 1, 1);
        properties->alignedByteSize = HUES * 4;
    }
    return 0;
}

int32_t hbSysAllocCachedMem(hbSysMem *memory, uint32_t size) {
    ENTER(HB_SYS_OUT_OF_MEMORY);
    memory->phyAddr = (uintptr_t)memset(malloc(size), LITTER, size);
    memory->virAddr = memset(malloc(size), LITTER, size);
    memory->memSize = size;
    allocated++;
    return 0;
}

int32_t hbSysFlushMem(hbSysMem *memory, int32_t flag) {
    ENTER(HB_SYS_INVALID_ARGUMENT);
    if (flag == HB_SYS_MEM_CACHE_CLEAN) memcpy(on_bpu(memory), memory->virAddr, memory->memSize);
    if (flag == HB_SYS_MEM_CACHE_INVALIDATE) memcpy(memory->virAddr, on_bpu(memory), memory->memSize);
    return 0;
}

int32_t hbSysFreeMem(hbSysMem *memory) {
    ENTER(HB_SYS_INVALID_ARGUMENT);
    free(on_bpu(memory));
    free(memory->virAddr);
    allocated--;
    return 0;
}

static void read_pixels(const uint8_t *plane) {
    for (int place = 0; place < height * width; place++) {
        int row = place / width, column = place % width;
        float luma = plane[row * ALIGNED_WIDTH + column];
        if (channels == 1) {
            set_pixel(0, place, luma);
            continue;
        }
        const uint8_t *chroma = plane + (height + row / 2) * ALIGNED_WIDTH + column / 2 * 2;
        float u = chroma[0] - 128, v = chroma[1] - 128;
        set_pixel(0, place, luma + 1.402f * v);
        set_pixel(1, place, luma - 0.344f * u - 0.714f * v);
        set_pixel(2, place, luma + 1.772f * u);
    }
}

int32_t hbDNNInfer(hbDNNTaskHandle_t *handle, hbDNNTensor **outputs, hbDNNTensor const *input, hbDNNHandle_t model,
                   hbDNNInferCtrlParam *control) {
    ENTER(-6000012);
    REQUIRE(model == &taken && task == IDLE && *handle == NULL && !control->more);
    REQUIRE(input->properties.tensorType == taken.tensorType && input->sysMem[0].memSize == (uint32_t)taken.alignedByteSize);
    REQUIRE(memcmp(&input->properties.alignedShape, &taken.alignedShape, sizeof taken.alignedShape) == 0);
    if (taken.tensorType == HB_DNN_TENSOR_TYPE_F32) {
        memcpy(image, on_bpu(&input->sysMem[0]), (size_t)taken.alignedByteSize);
    } else {
        read_pixels(on_bpu(&input->sysMem[0]));
    }
    pending = *outputs;
    task = SUBMITTED;
    *handle = &task;
    return 0;
}

int32_t hbDNNWaitTaskDone(hbDNNTaskHandle_t handle, int32_t timeout) {
    ENTER(-6000008);
    REQUIRE(handle == &task && task == SUBMITTED && timeout <= 0);
    compute();
    memcpy(on_bpu(&pending[SCORES].sysMem[0]), results[SCORES], HUES * 4);
    int32_t *map = on_bpu(&pending[MAP].sysMem[0]);
    int16_t *negated = on_bpu(&pending[NEGATED].sysMem[0]);
    for (int place = 0; place < count_of(MAP); place++) {
        int hue = place / (height * width), padded = place / width * ALIGNED_WIDTH + place % width;
        map[padded] = (int32_t)lrintf(results[MAP][place] / scales[hue]) + zero_points[hue];
        negated[padded] = (int16_t)lrintf(results[NEGATED][place] * (float)(1 << shifts[hue]));
    }
    task = DONE;
    return 0;
}

int32_t hbDNNReleaseTask(hbDNNTaskHandle_t handle) {
    ENTER(-6000011);
    REQUIRE(handle == &task && task == DONE);
    task = IDLE;
    return 0;
}

int32_t hbDNNRelease(hbPackedDNNHandle_t packed) {
    ENTER(-6000004);
    REQUIRE(packed == &is_loaded && task == IDLE && allocated == 0);
    return 0;
}
