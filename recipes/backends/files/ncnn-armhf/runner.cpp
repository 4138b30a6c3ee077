// runner time MODEL_FOLDER SAMPLES RUNS
// runner infer MODEL_FOLDER SAMPLES OUT_FOLDER
//
// SAMPLES holds raw samples, one after another. The environment describes them: SHAPE (without the batch), LAYOUT,
// TYPE (uint8 or float32), MEAN and STD. WARMUP runs come before the RUNS.
//
// `time` prints what the parser `model-runner` reads. It has no image decoder and no postprocessing, so of a whole pass
// it times only the normalisation.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

#include "net.h"

namespace {

[[noreturn]] void fail(const std::string &message) {
    std::fprintf(stderr, "error: %s\n", message.c_str());
    std::exit(1);
}

std::string setting(const std::string &name) {
    const char *value = std::getenv(name.c_str());
    if (!value) fail(name + " is not set");
    return value;
}

template <typename T> std::vector<T> numbers(const std::string &name) {
    std::istringstream words(setting(name));
    return {std::istream_iterator<T>(words), std::istream_iterator<T>()};
}

struct Input {
    std::vector<int> shape = numbers<int>("SHAPE");
    std::vector<float> mean = numbers<float>("MEAN"), deviation = numbers<float>("STD");
    bool channels_first = setting("LAYOUT") == "nchw", is_bytes = setting("TYPE") == "uint8";

    size_t values() const {
        size_t product = 1;
        for (int size : shape) product *= size;
        return product;
    }

    template <typename T> ncnn::Mat normalised_from(const T *sample) const {
        ncnn::Mat flat(static_cast<int>(values()));
        const size_t channels = mean.size(), pixels = values() / channels;
        for (size_t channel = 0; channel < channels; channel++) {
            const size_t first = channels_first ? channel * pixels : channel, step = channels_first ? 1 : channels;
            const float offset = mean[channel], scale = 1 / deviation[channel];
            for (size_t pixel = 0, at = first; pixel < pixels; pixel++, at += step) flat[at] = (sample[at] - offset) * scale;
        }
        switch (shape.size()) {
        case 1: return flat;
        case 2: return flat.reshape(shape[1], shape[0]);
        case 3: return flat.reshape(shape[2], shape[1], shape[0]);
        case 4: return flat.reshape(shape[3], shape[2], shape[1], shape[0]);
        default: fail("ncnn takes at most four dimensions after the batch");
        }
    }

    ncnn::Mat normalised(const void *sample) const {
        return is_bytes ? normalised_from(static_cast<const unsigned char *>(sample))
                        : normalised_from(static_cast<const float *>(sample));
    }
};

// pnnx names the outputs out0, out1 and so on, in the ONNX model's order.
std::vector<std::string> output_names(const ncnn::Net &net) {
    std::vector<std::string> names;
    const std::vector<const char *> &all = net.output_names();
    while (std::find(all.begin(), all.end(), "out" + std::to_string(names.size())) != all.end())
        names.push_back("out" + std::to_string(names.size()));
    if (names.empty()) fail("the model has no output named out0");
    return names;
}

std::vector<ncnn::Mat> run(const ncnn::Net &net, const ncnn::Mat &input, const std::vector<std::string> &names) {
    // An extractor keeps its results, so one that is used again computes nothing.
    ncnn::Extractor extractor = net.create_extractor();
    if (extractor.input("in0", input) != 0) fail("the model has no input named in0");
    std::vector<ncnn::Mat> outputs(names.size());
    for (size_t index = 0; index < names.size(); index++)
        if (extractor.extract(names[index].c_str(), outputs[index]) != 0) fail("ncnn failed on the way to " + names[index]);
    return outputs;
}

double now_ms() {
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// `ru_maxrss` would also count the program that started this one.
void print_peak_memory() {
    std::ifstream status("/proc/self/status");
    long kibibytes;
    for (std::string word; status >> word;)
        if (word == "VmHWM:" && status >> kibibytes) std::printf("peak memory: %.2f MiB\n", kibibytes / 1024.0);
}

void measure(const ncnn::Net &net, const Input &input, const void *sample, const std::string &count) {
    const int runs = std::atoi(count.c_str());
    if (runs < 1 || std::to_string(runs) != count) fail("`runs` is a whole number from 1, not `" + count + "`");
    const std::vector<std::string> names = output_names(net);
    const ncnn::Mat prepared = input.normalised(sample);
    std::vector<double> times(std::atoi(setting("WARMUP").c_str()) + runs);
    for (double &time : times) {
        const double start = now_ms();
        run(net, prepared, names);
        time = now_ms() - start;
    }
    for (double time : times) std::printf("run: inference %.6f ms\n", time);
    print_peak_memory();
    const double start = now_ms();
    const ncnn::Mat again = input.normalised(sample);
    std::printf("pass: normalise %.6f ms\nframe: none: this runner decodes no images\n", now_ms() - start);
}

} // namespace

int main(int count, char **words) {
    if (count != 5) fail("usage: runner time|infer MODEL_FOLDER SAMPLES RUNS|OUT_FOLDER");
    const std::string action = words[1], model = words[2], last = words[4];
    const Input input;
    if (input.mean.empty() || input.mean.size() != input.deviation.size()) fail("MEAN and STD need a value for each channel");
    ncnn::Net net;
    net.opt.num_threads = 1;
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = false;
    const double opened = now_ms();
    if (net.load_param((model + "/model.param").c_str()) != 0 || net.load_model((model + "/model.bin").c_str()) != 0)
        fail("ncnn cannot load the model; if it lacks a layer, add that to `layers` of step ncnn-armhf-library");
    std::printf("runtime: ncnn %s\nload: %.6f ms\nthreads: %d\n", NCNN_VERSION_STRING, now_ms() - opened, net.opt.num_threads);
    std::ifstream samples(words[3], std::ios::binary);
    std::vector<char> sample(input.values() * (input.is_bytes ? 1 : sizeof(float)));
    if (!samples.read(sample.data(), sample.size())) fail("cannot read a sample");

    if (action == "time") {
        measure(net, input, sample.data(), last);
        return 0;
    }
    const std::vector<std::string> names = output_names(net);
    std::vector<std::ofstream> files;
    for (size_t index = 0; index < names.size(); index++)
        files.emplace_back(last + "/output" + std::to_string(index) + ".f32", std::ios::binary);
    do {
        const std::vector<ncnn::Mat> outputs = run(net, input.normalised(sample.data()), names);
        for (size_t index = 0; index < outputs.size(); index++) {
            const ncnn::Mat &output = outputs[index];
            // Channels are padded in memory.
            for (int channel = 0; channel < output.c; channel++)
                files[index].write(static_cast<const char *>(output.channel(channel).data), sizeof(float) * output.w * output.h * output.d);
        }
    } while (samples.read(sample.data(), sample.size()));
    for (std::ofstream &file : files)
        if (!file.flush()) fail("cannot write to " + last);
}
