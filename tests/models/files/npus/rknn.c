/* librknnrt. It takes four dimensions with the channels last, and has an image's normalisation in the model.
 * A model that starts with `cores MASK` demands that mask. Its one layer takes 9 ms in the first five runs, and then
 * 0.25 ms. */
#include "stub.h"

#include <rknn_api.h>

#define CONTEXT 77

const char rknn_stub_version[] = "librknnrt version: 2.5.0 (stub)";
static enum { CLOSED, LOADED, FED, RAN, READ } state;
static bool is_collecting;
static int runs;

static const char TABLE[] =
    "ID OpType DataType Target InputShape OutputShape Cycles(DDR/NPU/Total) Time(us) MacUsage(%%) RW(KB) FullName\n"
    "1 InputOperator  UINT8 CPU \\ (1,3,6,10) 0/0/0 4 \\ 0 InputOperator:input.1\n"
    "2 Conv           UINT8 NPU (1,3,6,10),(6,3,1,1) (1,6,6,10) 31/64/64 %d 0.30/0.00/0.00 1 Conv:/head/Conv\n"
    "3 OutputOperator INT8  CPU (1,6,6,10) \\ 0/0/0 11 \\ 0 OutputOperator:scores\n";

int rknn_init(rknn_context *context, void *path, uint32_t size, uint32_t flags, rknn_init_extend *extend) {
    ENTER(RKNN_ERR_MODEL_INVALID);
    REQUIRE(state == CLOSED && size == 0 && (flags == 0 || flags == RKNN_FLAG_COLLECT_PERF_MASK) && extend == NULL);
    is_collecting = flags != 0;
    read_model(path);
    if (model_says("mean")) {
        read_numbers("mean", mean);
        read_numbers("std", deviation);
    }
    state = LOADED;
    *context = CONTEXT;
    return RKNN_SUCC;
}

int rknn_set_core_mask(rknn_context context, rknn_core_mask mask) {
    ENTER(RKNN_ERR_FAIL);
    REQUIRE(context == CONTEXT && state == LOADED);
    int wanted;
    if (sscanf(model_text, "cores %d", &wanted) == 1) REQUIRE((int)mask == wanted);
    return RKNN_SUCC;
}

int rknn_query(rknn_context context, rknn_query_cmd command, void *answer, uint32_t size) {
    ENTER(RKNN_ERR_PARAM_INVALID);
    REQUIRE(context == CONTEXT);
    if (command == RKNN_QUERY_IN_OUT_NUM) {
        REQUIRE(size == sizeof(rknn_input_output_num));
        *(rknn_input_output_num *)answer = (rknn_input_output_num){.n_input = 1, .n_output = OUTPUTS};
        return RKNN_SUCC;
    }
    if (command == RKNN_QUERY_PERF_DETAIL) {
        REQUIRE(is_collecting && state == READ && size == sizeof(rknn_perf_detail));
        static char table[1024];
        int length = snprintf(table, sizeof table, TABLE, runs <= 5 ? 9000 : 250);
        *(rknn_perf_detail *)answer = (rknn_perf_detail){.perf_data = table, .data_len = (uint64_t)length};
        return RKNN_SUCC;
    }
    REQUIRE(size == sizeof(rknn_tensor_attr) && (command == RKNN_QUERY_INPUT_ATTR || command == RKNN_QUERY_OUTPUT_ATTR));
    rknn_tensor_attr *attribute = answer;
    bool is_input = command == RKNN_QUERY_INPUT_ATTR;
    strcpy(attribute->name, is_input ? "image" : NAMES[attribute->index]);
    attribute->size = attribute->n_elems = (uint32_t)(is_input ? 3 * height * width : count_of((int)attribute->index));
    attribute->fmt = is_input ? RKNN_TENSOR_NHWC : RKNN_TENSOR_NCHW;
    attribute->type = RKNN_TENSOR_INT8;
    attribute->qnt_type = RKNN_TENSOR_QNT_AFFINE_ASYMMETRIC;
    attribute->scale = 0.05f;
    attribute->zp = -7;
    return RKNN_SUCC;
}

int rknn_inputs_set(rknn_context context, uint32_t count, rknn_input inputs[]) {
    ENTER(RKNN_ERR_INPUT_INVALID);
    REQUIRE(context == CONTEXT && state != READ && count == 1 && inputs->index == 0);
    REQUIRE(!inputs->pass_through && inputs->fmt == RKNN_TENSOR_NHWC);
    bool is_float = inputs->type == RKNN_TENSOR_FLOAT32;
    REQUIRE((is_float || inputs->type == RKNN_TENSOR_UINT8) && (int)inputs->size == 3 * height * width * (is_float ? 4 : 1));
    for (int place = 0; place < 3 * height * width; place++) {
        set_pixel(place % 3, place / 3, is_float ? ((float *)inputs->buf)[place] : ((uint8_t *)inputs->buf)[place]);
    }
    state = FED;
    return RKNN_SUCC;
}

int rknn_run(rknn_context context, rknn_run_extend *extend) {
    ENTER(RKNN_ERR_TIMEOUT);
    REQUIRE(context == CONTEXT && (state == FED || state == RAN) && extend == NULL);
    compute();
    runs++;
    state = RAN;
    return RKNN_SUCC;
}

int rknn_outputs_get(rknn_context context, uint32_t count, rknn_output outputs[], rknn_output_extend *extend) {
    ENTER(RKNN_ERR_OUTPUT_INVALID);
    REQUIRE(context == CONTEXT && state == RAN && count == OUTPUTS && extend == NULL);
    for (rknn_output *output = outputs; output < outputs + count; output++) {
        REQUIRE(output->want_float && output->is_prealloc && (int)output->size == count_of((int)output->index) * 4);
        memcpy(output->buf, results[output->index], output->size);
    }
    state = READ;
    return RKNN_SUCC;
}

int rknn_outputs_release(rknn_context context, uint32_t count, rknn_output outputs[]) {
    ENTER(RKNN_ERR_OUTPUT_INVALID);
    REQUIRE(context == CONTEXT && state == READ && count == OUTPUTS && outputs != NULL);
    state = RAN;
    return RKNN_SUCC;
}

int rknn_destroy(rknn_context context) {
    ENTER(RKNN_ERR_CTX_INVALID);
    REQUIRE(context == CONTEXT && state == RAN);
    state = CLOSED;
    return RKNN_SUCC;
}
