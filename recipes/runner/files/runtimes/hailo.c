/* The Hailo-8, through HailoRT 4's virtual streams.
 *
 * A run writes a frame and reads every output, so it includes the copies. The chip's own time is printed as `chip:`.
 * A job without inputs is only timed. Any other has `--set shapes=OUTPUTS_JSON`, the float model's outputs, and
 * `--set layout=nchw|nhwc`. An image is given as pixels, with `--set mean=A,B,C --set std=A,B,C`.
 */
#include "runner.h"

#include <hailort.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CALLS(X)                                                                                                       \
    X(hailo_get_library_version) X(hailo_get_status_message) X(hailo_init_vdevice_params) X(hailo_create_vdevice)      \
    X(hailo_create_hef_file) X(hailo_init_configure_params_by_vdevice) X(hailo_configure_vdevice)                      \
    X(hailo_make_input_vstream_params) X(hailo_make_output_vstream_params) X(hailo_create_input_vstreams)              \
    X(hailo_create_output_vstreams) X(hailo_get_input_vstream_info) X(hailo_get_output_vstream_info)                   \
    X(hailo_get_input_vstream_quant_infos) X(hailo_get_input_vstream_frame_size) X(hailo_hef_get_sorted_output_names)  \
    X(hailo_get_output_vstream_frame_size) X(hailo_activate_network_group) X(hailo_vstream_write_raw_buffer)           \
    X(hailo_vstream_read_raw_buffer) X(hailo_get_latency_measurement) X(hailo_deactivate_network_group)                \
    X(hailo_release_input_vstreams) X(hailo_release_output_vstreams) X(hailo_release_hef) X(hailo_release_vdevice)
static struct { CALLS(CALL_FIELD) } api;

#define MUST(call, ...) must(#call, api.call(__VA_ARGS__))
#define ONLY_TIME_IT "to only time it, give the .hef a model of its own, without `onnx`"
#define MAX_CHANNELS 3

typedef struct {
    hailo_vstream_info_t info;
    void *frame;
    size_t size;
    bool is_matched;
} Stream;

static const Job *job;
static hailo_vdevice device;
static hailo_hef hef;
static hailo_configure_params_t configuration;
static hailo_configured_network_group network;
static hailo_activated_network_group active;
static hailo_input_vstream writer;
static hailo_output_vstream readers[HAILO_MAX_STREAMS_COUNT];
static size_t output_count = HAILO_MAX_STREAMS_COUNT;
static Stream input, outputs[HAILO_MAX_STREAMS_COUNT];
/* A sample as the numbers that the HEF takes, and its quantised frame. */
static Tensor numbers, input_view;
static float input_scale, mean[MAX_CHANNELS] = {0, 0, 0}, deviation[MAX_CHANNELS] = {1, 1, 1};
static int32_t input_zero_point;
static bool needs_normalising;
/* In the order and layout of the user's model. */
static Tensor output_views[HAILO_MAX_STREAMS_COUNT];
static bool were_outputs_read;
static double *chip_times;
static size_t chip_count, chip_room;

static void must(const char *call, hailo_status status) {
    if (status == HAILO_SUCCESS) return;
    const char *message = api.hailo_get_status_message(status);
    fail("%s failed with %s", call, message != NULL ? message : text_of("%d", (int)status));
}

void runtime_open(void) {
    open_library((const char *[]){"libhailort.so", NULL});
    CALLS(CALL_FIND)
    hailo_version_t version;
    MUST(hailo_get_library_version, &version);
    printf("runtime: HailoRT %u.%u.%u\n", version.major, version.minor, version.revision);
    if (version.major != 4 || version.minor < 17) fail("the runner knows the structures of HailoRT 4, from 4.17");
}

static void configure(void) {
    hailo_vdevice_params_t wanted;
    MUST(hailo_init_vdevice_params, &wanted);
    /* As `hailortcli` does for one network. */
    wanted.scheduling_algorithm = HAILO_SCHEDULING_ALGORITHM_NONE;
    MUST(hailo_create_vdevice, &wanted, &device);
    MUST(hailo_create_hef_file, &hef, job->model);
    MUST(hailo_init_configure_params_by_vdevice, hef, device, &configuration);
    size_t count = configuration.network_group_params_count;
    if (count != 1) fail("the HEF holds %zu network groups, and the runner takes one", count);
    configuration.network_group_params[0].batch_size = 1;
    if (job->is_timed) {
        configuration.network_group_params[0].latency = HAILO_LATENCY_MEASURE | HAILO_LATENCY_CLEAR_AFTER_GET;
    }
    MUST(hailo_configure_vdevice, device, hef, &configuration, &network, &count);
}

static void open_streams(void) {
    hailo_input_vstream_params_by_name_t writing[HAILO_MAX_STREAMS_COUNT];
    size_t input_count = HAILO_MAX_STREAMS_COUNT;
    MUST(hailo_make_input_vstream_params, network, false, HAILO_FORMAT_TYPE_AUTO, writing, &input_count);
    if (input_count != 1 || job->input_count > 1) fail("Hailo's runner takes models with one input");
    MUST(hailo_create_input_vstreams, network, writing, 1, &writer);
    MUST(hailo_get_input_vstream_info, writer, &input.info);
    MUST(hailo_get_input_vstream_frame_size, writer, &input.size);
    input.frame = allocate(input.size, 1);

    hailo_output_vstream_params_by_name_t reading[HAILO_MAX_STREAMS_COUNT];
    MUST(hailo_make_output_vstream_params, network, false, HAILO_FORMAT_TYPE_FLOAT32, reading, &output_count);
    MUST(hailo_create_output_vstreams, network, reading, output_count, readers);
    for (size_t index = 0; index < output_count; index++) {
        MUST(hailo_get_output_vstream_info, readers[index], &outputs[index].info);
        MUST(hailo_get_output_vstream_frame_size, readers[index], &outputs[index].size);
        outputs[index].frame = allocate(outputs[index].size, 1);
    }
}

/* A stream's frame as height, width and channels. */
static Tensor view_of(const Stream *stream, Type type) {
    const hailo_vstream_info_t *info = &stream->info;
    switch (info->format.order) {
    case HAILO_FORMAT_ORDER_NHWC:
    case HAILO_FORMAT_ORDER_FCR:
    case HAILO_FORMAT_ORDER_F8CR:
    case HAILO_FORMAT_ORDER_NHW:
    case HAILO_FORMAT_ORDER_NC: break;
    default:
        fail("the HEF's `%s` holds %s, which cannot be compared with the float model; "
             "compile it without that, or " ONLY_TIME_IT,
             info->name, stream == &input ? "a camera's format, such as NV12" : "the boxes of Hailo's NMS");
    }
    size_t shape[] = {info->shape.height, info->shape.width, info->shape.features};
    Tensor view = tensor_of(info->name, type, 3, shape, stream->frame);
    size_t size = tensor_count(&view) * type_size(type);
    if (size != stream->size) fail("a frame of `%s` has %zu bytes, and its shape %zu", view.name, stream->size, size);
    return view;
}

/* Whether two tensors have the same sizes, apart from those of 1. */
static bool has_shape(const Tensor *one, const Tensor *other) {
    for (int axis = 0, place = 0;; axis++, place++) {
        while (axis < one->rank && one->shape[axis] == 1) axis++;
        while (place < other->rank && other->shape[place] == 1) place++;
        if (axis == one->rank || place == other->rank) return axis == one->rank && place == other->rank;
        if (one->shape[axis] != other->shape[place]) return false;
    }
}

static const char *shape_text(const Tensor *tensor) {
    const char *text = "";
    for (int axis = 0; axis < tensor->rank; axis++) {
        text = text_of("%s%s%zu", text, axis ? "x" : "", tensor->shape[axis]);
    }
    return text;
}

/* Reads `--set NAME=A,B,C`, if it is there and not empty. One value serves every channel. */
static bool read_channels(const char *name, float *values) {
    int count = sscanf(setting(name, ""), "%f,%f,%f", &values[0], &values[1], &values[2]);
    if (count == 1) values[1] = values[2] = values[0];
    return count > 0;
}

/* The share of two ranges that they have in common. */
static float overlap(const hailo_quant_info_t *range, float least, float most) {
    return (fminf(range->limvals_max, most) - fmaxf(range->limvals_min, least)) /
           (fmaxf(range->limvals_max, most) - fminf(range->limvals_min, least));
}

/* Most HEFs normalise on the chip, and so take pixels. The range that the input was calibrated for shows which. */
static bool takes_pixels(const hailo_quant_info_t *range) {
    float least = INFINITY, most = -INFINITY;
    for (int channel = 0; channel < MAX_CHANNELS; channel++) {
        least = fminf(least, -mean[channel] / deviation[channel]);
        most = fmaxf(most, (255 - mean[channel]) / deviation[channel]);
    }
    return overlap(range, 0, 255) >= overlap(range, least, most);
}

static void match_input(void) {
    const Tensor *sample = &job->inputs[0];
    input_view = view_of(&input, input.info.format.type == HAILO_FORMAT_TYPE_UINT16 ? TYPE_UINT16 : TYPE_UINT8);
    if (!has_shape(sample, &input_view)) {
        fail("the HEF takes %s, and the float model %s, both with the channels last; " ONLY_TIME_IT,
             shape_text(&input_view), shape_text(sample));
    }
    hailo_quant_info_t quantisation;
    size_t count = 1;
    MUST(hailo_get_input_vstream_quant_infos, writer, &quantisation, &count);
    input_scale = quantisation.qp_scale;
    input_zero_point = (int32_t)lrintf(quantisation.qp_zp);
    input_view.scale_count = 1;
    input_view.scales = &input_scale;
    input_view.zero_points = &input_zero_point;
    numbers = tensor_of(sample->name, TYPE_FLOAT32, 3, input_view.shape, allocate(tensor_count(sample), sizeof(float)));
    read_channels("std", deviation);
    bool is_image = read_channels("mean", mean);
    if (!is_image) return;
    if (numbers.shape[2] > MAX_CHANNELS) fail("`mean` is for images, which have up to %d channels", MAX_CHANNELS);
    needs_normalising = !takes_pixels(&quantisation);
    printf("HEF input: %s\n", needs_normalising ? "normalised values" : "pixels");
}

/* Reads the next output's shape from outputs.json. */
static bool read_shape(char **json, Tensor *output) {
    static const char key[] = "\"shape\": [";
    char *text = strstr(*json, key);
    if (text == NULL) return false;
    text += strlen(key);
    *output = (Tensor){.rank = 0};
    while (output->rank < MAX_RANK) {
        size_t size = strtoul(text, json, 10);
        if (*json == text) break;
        output->shape[output->rank++] = size;
        text = *json + (**json == ',');
    }
    return true;
}

/* Outputs lose their names in a HEF, so each is the first of the right shape, in the order of the HEF's end nodes. */
static Tensor match_output(const Tensor *wanted, const hailo_layer_name_t *names, bool is_nchw) {
    for (const hailo_layer_name_t *name = names; name < names + output_count; name++) {
        for (Stream *stream = outputs; stream < outputs + output_count; stream++) {
            if (stream->is_matched || strcmp(stream->info.name, name->name) != 0) continue;
            Tensor last = view_of(stream, TYPE_FLOAT32);
            Tensor first = tensor_moved(last, 2, 0);
            stream->is_matched = has_shape(wanted, &first) || has_shape(wanted, &last);
            if (!stream->is_matched) continue;
            /* With as many channels as rows, both fit. */
            return has_shape(wanted, &first) && (is_nchw || !has_shape(wanted, &last)) ? first : last;
        }
    }
    const char *shapes = "";
    for (size_t index = 0; index < output_count; index++) {
        Tensor view = view_of(&outputs[index], TYPE_FLOAT32);
        shapes = text_of("%s%s%s", shapes, index ? ", " : "", shape_text(&view));
    }
    fail("the float model has an output of %s, and the HEF's are %s; "
         "cut the ONNX model at the HEF's end nodes, or " ONLY_TIME_IT,
         shape_text(wanted), shapes);
}

static void match_outputs(void) {
    hailo_layer_name_t names[HAILO_MAX_STREAMS_COUNT] = {0};
    size_t count = HAILO_MAX_STREAMS_COUNT;
    MUST(hailo_hef_get_sorted_output_names, hef, configuration.network_group_params[0].name, names, &count);
    bool is_nchw = strcmp(setting("layout", "nchw"), "nchw") == 0;
    char *file = read_file(setting("shapes", "outputs.json"), NULL), *json = file;
    Tensor wanted;
    size_t matched = 0;
    while (read_shape(&json, &wanted)) {
        Tensor view = match_output(&wanted, names, is_nchw);
        output_views[matched++] = view;
    }
    free(file);
    if (matched != output_count) {
        fail("the HEF has %zu outputs, and the float model %zu; " ONLY_TIME_IT, output_count, matched);
    }
}

void runtime_load(const Job *given) {
    job = given;
    configure();
    open_streams();
    if (job->input_count > 0) {
        match_input();
        match_outputs();
    }
    MUST(hailo_activate_network_group, network, NULL, &active);
}

void runtime_set_inputs(void) {
    if (job->input_count == 0) return;
    tensor_copy(&job->inputs[0], &numbers);
    float *values = numbers.data;
    size_t count = needs_normalising ? tensor_count(&numbers) : 0;
    for (size_t place = 0; place < count; place++) {
        size_t channel = place % numbers.shape[2];
        values[place] = (values[place] - mean[channel]) / deviation[channel];
    }
    tensor_copy(&numbers, &input_view);
}

void runtime_run(void) {
    MUST(hailo_vstream_write_raw_buffer, writer, input.frame, input.size);
    for (size_t index = 0; index < output_count; index++) {
        MUST(hailo_vstream_read_raw_buffer, readers[index], outputs[index].frame, outputs[index].size);
    }
}

int runtime_output_count(void) { return job->input_count > 0 ? (int)output_count : 0; }

Tensor runtime_output(int index) {
    were_outputs_read = true;
    return output_views[index];
}

/* Keeps the chip's time of each timed run. The one run whose outputs are read is none of those. */
void runtime_release(void) {
    if (!job->is_timed || were_outputs_read) return;
    hailo_latency_measurement_result_t latency;
    hailo_status status = api.hailo_get_latency_measurement(network, NULL, &latency);
    /* The driver's timestamps can come after the frame. They then count towards the next run's mean. */
    if (status == HAILO_NOT_AVAILABLE) return;
    must("hailo_get_latency_measurement", status);
    if (chip_count == chip_room) {
        chip_room = 2 * chip_room + 4;
        chip_times = realloc(chip_times, chip_room * sizeof *chip_times);
        if (chip_times == NULL) fail("there is no memory left for the times");
    }
    chip_times[chip_count++] = latency.avg_hw_latency_ms;
}

void runtime_close(void) {
    if (job->is_timed && chip_count == 0) fail("HailoRT measured no time on the chip");
    for (size_t index = 0; index < chip_count; index++) printf("chip: %.6f ms\n", chip_times[index]);
    MUST(hailo_deactivate_network_group, active);
    MUST(hailo_release_output_vstreams, readers, output_count);
    MUST(hailo_release_input_vstreams, &writer, 1);
    MUST(hailo_release_hef, hef);
    MUST(hailo_release_vdevice, device);
}
