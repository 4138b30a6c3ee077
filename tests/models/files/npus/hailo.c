/* HailoRT 4. Frames have the channels last, and streams come sorted by name, which is not the order of the end nodes.
 *
 * A HEF with `mean` and `std` takes pixels, and any other normalised values. It may say `square`, `nms`, `nv12` or `cut`.
 */
#include "stub.h"

#include <hailort.h>

#define FAILED HAILO_INTERNAL_FAILURE

static const char *const STREAMS[OUTPUTS] = {"net/conv10", "net/conv11", "net/conv9"};
static bool has_device, has_hef, is_configured, is_active, has_writer, has_readers, is_measuring, has_latency;
static bool is_unread[OUTPUTS];
static hailo_quant_info_t quantisation = {.qp_zp = 110, .qp_scale = 0.02f, .limvals_min = -2.2f, .limvals_max = 2.9f};

static int output_of(hailo_output_vstream stream) { return (int)((bool *)stream - is_unread); }

static hailo_3d_image_shape_t shape_of(int output) {
    uint32_t features = model_says("cut") ? 2 * HUES : HUES;
    if (output == SCORES) return (hailo_3d_image_shape_t){.height = 1, .width = 1, .features = features};
    return (hailo_3d_image_shape_t){.height = (uint32_t)height, .width = (uint32_t)width, .features = features};
}

static size_t size_of(int output) { return (size_t)count_of(output) * (model_says("cut") ? 8 : 4); }

const char *hailo_get_status_message(hailo_status status) { return status == FAILED ? "HAILO_INTERNAL_FAILURE" : NULL; }

hailo_status hailo_get_library_version(hailo_version_t *version) {
    ENTER(FAILED);
    *version = (hailo_version_t){.major = 4, .minor = 20};
    if (getenv("STUB_VERSION")) sscanf(getenv("STUB_VERSION"), "%u.%u", &version->major, &version->minor);
    return HAILO_SUCCESS;
}

hailo_status hailo_init_vdevice_params(hailo_vdevice_params_t *wanted) {
    ENTER(FAILED);
    *wanted = (hailo_vdevice_params_t){.device_count = 1, .scheduling_algorithm = HAILO_SCHEDULING_ALGORITHM_ROUND_ROBIN};
    return HAILO_SUCCESS;
}

hailo_status hailo_create_vdevice(hailo_vdevice_params_t *wanted, hailo_vdevice *device) {
    ENTER(FAILED);
    /* Under the scheduler a network cannot be activated by hand. */
    REQUIRE(!has_device && wanted->device_count == 1 && wanted->scheduling_algorithm == HAILO_SCHEDULING_ALGORITHM_NONE);
    has_device = true;
    *device = (hailo_vdevice)&has_device;
    return HAILO_SUCCESS;
}

hailo_status hailo_create_hef_file(hailo_hef *hef, const char *path) {
    ENTER(FAILED);
    read_model(path);
    if (model_says("square")) width = height;
    if (model_says("mean")) {
        read_numbers("mean", mean);
        read_numbers("std", deviation);
        quantisation = (hailo_quant_info_t){.qp_scale = 1, .limvals_max = 255};
    }
    has_hef = true;
    *hef = (hailo_hef)&has_hef;
    return HAILO_SUCCESS;
}

hailo_status hailo_init_configure_params_by_vdevice(hailo_hef hef, hailo_vdevice device, hailo_configure_params_t *wanted) {
    ENTER(FAILED);
    REQUIRE(hef == (hailo_hef)&has_hef && device == (hailo_vdevice)&has_device);
    memset(wanted, 0, sizeof *wanted);
    wanted->network_group_params_count = 1;
    strcpy(wanted->network_group_params[0].name, "net");
    return HAILO_SUCCESS;
}

hailo_status hailo_configure_vdevice(hailo_vdevice device, hailo_hef hef, hailo_configure_params_t *wanted,
                                     hailo_configured_network_group *networks, size_t *count) {
    ENTER(FAILED);
    REQUIRE(hef == (hailo_hef)&has_hef && device == (hailo_vdevice)&has_device && *count >= 1);
    REQUIRE(wanted->network_group_params[0].batch_size == 1);
    is_measuring = wanted->network_group_params[0].latency == (HAILO_LATENCY_MEASURE | HAILO_LATENCY_CLEAR_AFTER_GET);
    is_configured = true;
    *networks = (hailo_configured_network_group)&is_configured;
    *count = 1;
    return HAILO_SUCCESS;
}

hailo_status hailo_hef_get_sorted_output_names(hailo_hef hef, const char *group, hailo_layer_name_t *names, size_t *count) {
    ENTER(FAILED);
    REQUIRE(hef == (hailo_hef)&has_hef && group != NULL && strcmp(group, "net") == 0 && *count >= OUTPUTS);
    strcpy(names[0].name, STREAMS[MAP]);
    strcpy(names[1].name, STREAMS[NEGATED]);
    strcpy(names[2].name, STREAMS[SCORES]);
    *count = OUTPUTS;
    return HAILO_SUCCESS;
}

hailo_status hailo_make_input_vstream_params(hailo_configured_network_group network, bool unused, hailo_format_type_t type,
                                             hailo_input_vstream_params_by_name_t *streams, size_t *count) {
    ENTER(FAILED);
    REQUIRE(network == (hailo_configured_network_group)&is_configured && !unused && *count >= 1);
    *streams = (hailo_input_vstream_params_by_name_t){.name = "net/input_layer1", .params.user_buffer_format.type = type};
    *count = 1;
    return HAILO_SUCCESS;
}

hailo_status hailo_make_output_vstream_params(hailo_configured_network_group network, bool unused, hailo_format_type_t type,
                                              hailo_output_vstream_params_by_name_t *streams, size_t *count) {
    ENTER(FAILED);
    REQUIRE(network == (hailo_configured_network_group)&is_configured && !unused && *count >= OUTPUTS);
    for (int output = 0; output < OUTPUTS; output++) {
        streams[output] = (hailo_output_vstream_params_by_name_t){.params.user_buffer_format.type = type};
        strcpy(streams[output].name, STREAMS[OUTPUTS - 1 - output]);
    }
    *count = OUTPUTS;
    return HAILO_SUCCESS;
}

hailo_status hailo_create_input_vstreams(hailo_configured_network_group network, const hailo_input_vstream_params_by_name_t *wanted,
                                         size_t count, hailo_input_vstream *streams) {
    ENTER(FAILED);
    REQUIRE(network == (hailo_configured_network_group)&is_configured && count == 1);
    REQUIRE(wanted->params.user_buffer_format.type == HAILO_FORMAT_TYPE_AUTO);
    has_writer = true;
    *streams = (hailo_input_vstream)&has_writer;
    return HAILO_SUCCESS;
}

hailo_status hailo_create_output_vstreams(hailo_configured_network_group network, const hailo_output_vstream_params_by_name_t *wanted,
                                          size_t count, hailo_output_vstream *streams) {
    ENTER(FAILED);
    REQUIRE(network == (hailo_configured_network_group)&is_configured && count == OUTPUTS);
    for (int output = 0; output < OUTPUTS; output++) {
        REQUIRE(wanted[output].params.user_buffer_format.type == HAILO_FORMAT_TYPE_FLOAT32);
        streams[output] = (hailo_output_vstream)&is_unread[output];
    }
    has_readers = true;
    return HAILO_SUCCESS;
}

hailo_status hailo_get_input_vstream_info(hailo_input_vstream stream, hailo_vstream_info_t *info) {
    ENTER(FAILED);
    REQUIRE(stream == (hailo_input_vstream)&has_writer);
    *info = (hailo_vstream_info_t){.name = "net/input_layer1", .format.type = HAILO_FORMAT_TYPE_UINT8};
    info->format.order = model_says("nv12") ? HAILO_FORMAT_ORDER_NV12 : HAILO_FORMAT_ORDER_NHWC;
    info->shape = (hailo_3d_image_shape_t){.height = (uint32_t)height, .width = (uint32_t)width, .features = 3};
    return HAILO_SUCCESS;
}

hailo_status hailo_get_input_vstream_quant_infos(hailo_input_vstream stream, hailo_quant_info_t *infos, size_t *count) {
    ENTER(FAILED);
    REQUIRE(stream == (hailo_input_vstream)&has_writer && *count >= 1);
    *infos = quantisation;
    *count = 1;
    return HAILO_SUCCESS;
}

hailo_status hailo_get_input_vstream_frame_size(hailo_input_vstream stream, size_t *size) {
    ENTER(FAILED);
    REQUIRE(stream == (hailo_input_vstream)&has_writer);
    *size = (size_t)(3 * height * width);
    return HAILO_SUCCESS;
}

hailo_status hailo_get_output_vstream_info(hailo_output_vstream stream, hailo_vstream_info_t *info) {
    ENTER(FAILED);
    int output = output_of(stream);
    *info = (hailo_vstream_info_t){.format.type = HAILO_FORMAT_TYPE_UINT8, .shape = shape_of(output)};
    strcpy(info->name, STREAMS[output]);
    info->format.order = output == SCORES ? HAILO_FORMAT_ORDER_NC : output == MAP ? HAILO_FORMAT_ORDER_FCR : HAILO_FORMAT_ORDER_NHWC;
    if (model_says("nms")) info->format.order = HAILO_FORMAT_ORDER_HAILO_NMS_BY_CLASS;
    return HAILO_SUCCESS;
}

hailo_status hailo_get_output_vstream_frame_size(hailo_output_vstream stream, size_t *size) {
    ENTER(FAILED);
    *size = size_of(output_of(stream));
    return HAILO_SUCCESS;
}

hailo_status hailo_activate_network_group(hailo_configured_network_group network, hailo_activate_network_group_params_t *wanted,
                                          hailo_activated_network_group *active) {
    ENTER(FAILED);
    REQUIRE(network == (hailo_configured_network_group)&is_configured && wanted == NULL && !is_active);
    is_active = true;
    *active = (hailo_activated_network_group)&is_active;
    return HAILO_SUCCESS;
}

hailo_status hailo_vstream_write_raw_buffer(hailo_input_vstream stream, const void *frame, size_t size) {
    ENTER(FAILED);
    REQUIRE(stream == (hailo_input_vstream)&has_writer && is_active && size == (size_t)(3 * height * width));
    for (int place = 0; place < (int)size; place++) {
        set_pixel(place % 3, place / 3, (((const uint8_t *)frame)[place] - quantisation.qp_zp) * quantisation.qp_scale);
    }
    compute();
    for (int output = 0; output < OUTPUTS; output++) {
        REQUIRE(!is_unread[output]);
        is_unread[output] = true;
    }
    has_latency = is_measuring;
    return HAILO_SUCCESS;
}

hailo_status hailo_vstream_read_raw_buffer(hailo_output_vstream stream, void *frame, size_t size) {
    ENTER(FAILED);
    int output = output_of(stream), pixels = count_of(output) / HUES;
    REQUIRE(is_unread[output] && size == size_of(output));
    for (int place = 0; place < count_of(output); place++) ((float *)frame)[place] = results[output][place % HUES * pixels + place / HUES];
    is_unread[output] = false;
    return HAILO_SUCCESS;
}

hailo_status hailo_get_latency_measurement(hailo_configured_network_group network, const char *name,
                                           hailo_latency_measurement_result_t *result) {
    ENTER(FAILED);
    REQUIRE(network == (hailo_configured_network_group)&is_configured && name == NULL);
    if (!has_latency) return HAILO_NOT_AVAILABLE;
    has_latency = false;
    result->avg_hw_latency_ms = 5.25;
    return HAILO_SUCCESS;
}

hailo_status hailo_deactivate_network_group(hailo_activated_network_group active) {
    ENTER(FAILED);
    REQUIRE(active == (hailo_activated_network_group)&is_active);
    is_active = false;
    return HAILO_SUCCESS;
}

hailo_status hailo_release_input_vstreams(const hailo_input_vstream *streams, size_t count) {
    ENTER(FAILED);
    REQUIRE(*streams == (hailo_input_vstream)&has_writer && count == 1);
    has_writer = false;
    return HAILO_SUCCESS;
}

hailo_status hailo_release_output_vstreams(const hailo_output_vstream *streams, size_t count) {
    ENTER(FAILED);
    REQUIRE(output_of(*streams) == 0 && count == OUTPUTS);
    has_readers = false;
    return HAILO_SUCCESS;
}

hailo_status hailo_release_hef(hailo_hef hef) {
    ENTER(FAILED);
    REQUIRE(hef == (hailo_hef)&has_hef);
    has_hef = false;
    return HAILO_SUCCESS;
}

hailo_status hailo_release_vdevice(hailo_vdevice device) {
    ENTER(FAILED);
    REQUIRE(device == (hailo_vdevice)&has_device && !is_active && !has_writer && !has_readers && !has_hef);
    return HAILO_SUCCESS;
}
