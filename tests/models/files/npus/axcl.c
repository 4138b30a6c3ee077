/* AXCL. The card's addresses cannot be read here, and a process that ends with the card in use aborts. */
#include "stub.h"

#include <axcl.h>

#define CARD 3
#define MODEL 11
#define CONTEXT 12
#define FAILED AXCL_ERR_ENGINE_EXECUTE_FAIL

static bool is_started, has_card, has_engine, is_loaded, has_info, has_io, takes_pixels;
/* The card's memory. An address is the number of a block, from 1. */
static struct {
    void *bytes;
    size_t size;
} blocks[2 + OUTPUTS];
static uintptr_t block_count, input_block, output_blocks[OUTPUTS];

__attribute__((destructor)) static void at_exit(void) { REQUIRE(!has_card); }

axclError axclInit(const char *configuration) {
    ENTER(FAILED);
    REQUIRE(!is_started && configuration == NULL);
    is_started = true;
    return AXCL_SUCC;
}

axclError axclFinalize(void) {
    ENTER(FAILED);
    REQUIRE(is_started && !has_card);
    is_started = false;
    return AXCL_SUCC;
}

axclError axclrtGetVersion(int32_t *major, int32_t *minor, int32_t *patch) {
    ENTER(FAILED);
    REQUIRE(is_started);
    *major = 3;
    *minor = 6;
    *patch = 2;
    return AXCL_SUCC;
}

axclError axclrtGetDeviceList(axclrtDeviceList *cards) {
    ENTER(FAILED);
    REQUIRE(is_started);
    *cards = (axclrtDeviceList){.num = getenv("STUB_NO_CARD") ? 0 : 1, .devices = {CARD}};
    return AXCL_SUCC;
}

axclError axclrtSetDevice(int32_t card) {
    ENTER(FAILED);
    REQUIRE(is_started && card == CARD);
    has_card = true;
    return AXCL_SUCC;
}

axclError axclrtResetDevice(int32_t card) {
    REQUIRE(has_card && card == CARD);
    has_card = false;
    ENTER(FAILED);
    return AXCL_SUCC;
}

axclError axclrtEngineInit(axclrtEngineVNpuKind kind) {
    ENTER(FAILED);
    /* A model for three cores needs the whole NPU. */
    REQUIRE(has_card && kind == AXCL_VNPU_DISABLE);
    has_engine = true;
    return AXCL_SUCC;
}

axclError axclrtEngineFinalize(void) {
    ENTER(FAILED);
    REQUIRE(has_engine && has_card && !is_loaded);
    has_engine = false;
    return AXCL_SUCC;
}

axclError axclrtEngineLoadFromFile(const char *path, uint64_t *model) {
    ENTER(FAILED);
    REQUIRE(has_engine && !is_loaded);
    read_model(path);
    takes_pixels = model_says("\"src_dtype\": \"U8\"");
    if (takes_pixels) {
        REQUIRE(model_says("\"src_layout\": \"NHWC\"") && model_says("\"src_format\": \"RGB\""));
        read_numbers("calibration_mean", mean);
        read_numbers("calibration_std", deviation);
    }
    is_loaded = true;
    *model = MODEL;
    return AXCL_SUCC;
}

axclError axclrtEngineUnload(uint64_t model) {
    ENTER(FAILED);
    REQUIRE(model == MODEL && !has_info && !has_io);
    for (uintptr_t block = 1; block <= block_count; block++) REQUIRE(blocks[block].bytes == NULL);
    is_loaded = false;
    return AXCL_SUCC;
}

axclError axclrtEngineCreateContext(uint64_t model, uint64_t *context) {
    ENTER(FAILED);
    REQUIRE(model == MODEL);
    *context = CONTEXT;
    return AXCL_SUCC;
}

axclError axclrtEngineGetIOInfo(uint64_t model, axclrtEngineIOInfo *info) {
    ENTER(FAILED);
    REQUIRE(model == MODEL);
    has_info = true;
    *info = &has_info;
    return AXCL_SUCC;
}

axclError axclrtEngineDestroyIOInfo(axclrtEngineIOInfo info) {
    ENTER(FAILED);
    REQUIRE(info == &has_info);
    has_info = false;
    return AXCL_SUCC;
}

axclError axclrtEngineCreateIO(axclrtEngineIOInfo info, axclrtEngineIO *io) {
    ENTER(FAILED);
    REQUIRE(info == &has_info);
    has_io = true;
    *io = &has_io;
    return AXCL_SUCC;
}

axclError axclrtEngineDestroyIO(axclrtEngineIO io) {
    ENTER(FAILED);
    REQUIRE(io == &has_io);
    has_io = false;
    return AXCL_SUCC;
}

uint32_t axclrtEngineGetNumInputs(axclrtEngineIOInfo info) { return info == &has_info ? 1 : 0; }

uint32_t axclrtEngineGetNumOutputs(axclrtEngineIOInfo info) { return info == &has_info ? OUTPUTS : 0; }

uint64_t axclrtEngineGetInputSizeByIndex(axclrtEngineIOInfo info, uint32_t group, uint32_t index) {
    REQUIRE(info == &has_info && group == 0 && index == 0);
    return (uint64_t)(3 * height * width * (takes_pixels ? 1 : 4));
}

uint64_t axclrtEngineGetOutputSizeByIndex(axclrtEngineIOInfo info, uint32_t group, uint32_t index) {
    REQUIRE(info == &has_info && group == 0);
    return (uint64_t)count_of((int)index) * 4;
}

const char *axclrtEngineGetOutputNameByIndex(axclrtEngineIOInfo info, uint32_t index) {
    ENTER(NULL);
    REQUIRE(info == &has_info);
    return NAMES[index];
}

axclError axclrtEngineGetOutputDims(axclrtEngineIOInfo info, uint32_t group, uint32_t index, axclrtEngineIODims *dims) {
    ENTER(FAILED);
    REQUIRE(info == &has_info && group == 0);
    *dims = (axclrtEngineIODims){.dimCount = index == SCORES ? 2 : 4, .dims = {1, HUES, height, width}};
    return AXCL_SUCC;
}

axclError axclrtEngineGetOutputDataType(axclrtEngineIOInfo info, uint32_t index, axclrtEngineDataType *type) {
    ENTER(FAILED);
    REQUIRE(info == &has_info && index < OUTPUTS);
    *type = AXCL_DATA_TYPE_FP32;
    return AXCL_SUCC;
}

axclError axclrtMalloc(void **address, size_t size, axclrtMemMallocPolicy policy) {
    ENTER(FAILED);
    REQUIRE(has_card && policy <= AXCL_MEM_MALLOC_NORMAL_ONLY);
    block_count++;
    blocks[block_count].bytes = memset(malloc(size), LITTER, size);
    blocks[block_count].size = size;
    *address = (void *)block_count;
    return AXCL_SUCC;
}

axclError axclrtFree(void *address) {
    ENTER(FAILED);
    free(blocks[(uintptr_t)address].bytes);
    blocks[(uintptr_t)address].bytes = NULL;
    return AXCL_SUCC;
}

axclError axclrtMemcpy(void *to, const void *from, size_t size, axclrtMemcpyKind kind) {
    ENTER(FAILED);
    REQUIRE(kind == AXCL_MEMCPY_HOST_TO_DEVICE || kind == AXCL_MEMCPY_DEVICE_TO_HOST);
    if (kind == AXCL_MEMCPY_HOST_TO_DEVICE) memcpy(blocks[(uintptr_t)to].bytes, from, size);
    if (kind == AXCL_MEMCPY_DEVICE_TO_HOST) memcpy(to, blocks[(uintptr_t)from].bytes, size);
    return AXCL_SUCC;
}

axclError axclrtEngineSetInputBufferByIndex(axclrtEngineIO io, uint32_t index, const void *address, uint64_t size) {
    ENTER(FAILED);
    REQUIRE(io == &has_io && index == 0 && size == blocks[(uintptr_t)address].size);
    input_block = (uintptr_t)address;
    return AXCL_SUCC;
}

axclError axclrtEngineSetOutputBufferByIndex(axclrtEngineIO io, uint32_t index, const void *address, uint64_t size) {
    ENTER(FAILED);
    REQUIRE(io == &has_io && size == blocks[(uintptr_t)address].size);
    output_blocks[index] = (uintptr_t)address;
    return AXCL_SUCC;
}

axclError axclrtEngineExecute(uint64_t model, uint64_t context, uint32_t group, axclrtEngineIO io) {
    ENTER(FAILED);
    REQUIRE(model == MODEL && context == CONTEXT && group == 0 && io == &has_io && input_block != 0);
    const uint8_t *bytes = blocks[input_block].bytes;
    for (int place = 0; takes_pixels && place < 3 * height * width; place++) set_pixel(place % 3, place / 3, bytes[place]);
    if (!takes_pixels) memcpy(image, bytes, blocks[input_block].size);
    compute();
    for (int output = 0; output < OUTPUTS; output++) {
        REQUIRE(output_blocks[output] != 0);
        memcpy(blocks[output_blocks[output]].bytes, results[output], (size_t)count_of(output) * 4);
    }
    return AXCL_SUCC;
}
