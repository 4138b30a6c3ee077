/* What the stand-ins for the vendors' libraries share. Each is compiled against its vendor's own header.
 *
 * They compute the model of `maps.py` from the memory that they are handed, and abort on a call that is out of order.
 * A model's file is text, such as the compiler's configuration. $STUB_FAIL names a call that is to fail, and the file
 * $STUB_CALLS gets the name of every call that can.
 */
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HUES 6
#define MAX_PIXELS 64
/* What padding and unwritten memory hold. */
#define LITTER 0x55

#define REQUIRE(condition)                                                    \
    do {                                                                      \
        if (!(condition)) {                                                   \
            fprintf(stderr, "stub: %s needs %s\n", __func__, #condition);     \
            abort();                                                          \
        }                                                                     \
    } while (0)

#define ENTER(failure)                                                        \
    do {                                                                      \
        if (is_to_fail(__func__)) return failure;                             \
    } while (0)

/* The outputs in the compiled model's order, which is not the ONNX model's. */
enum { NEGATED, SCORES, MAP, OUTPUTS };
static const char *const NAMES[OUTPUTS] = {"negated", "scores", "/head/map.1"};

static char model_text[4096];
static int height = 6, width = 10, channels = 3;
static float mean[3], deviation[3] = {1, 1, 1};
/* The normalised input, and the outputs, with the channels first. */
static float image[3 * MAX_PIXELS], results[OUTPUTS][HUES * MAX_PIXELS];

static inline bool is_to_fail(const char *call) {
    if (getenv("STUB_CALLS") != NULL) {
        FILE *calls = fopen(getenv("STUB_CALLS"), "a");
        fprintf(calls, "%s\n", call);
        fclose(calls);
    }
    return getenv("STUB_FAIL") != NULL && strcmp(getenv("STUB_FAIL"), call) == 0;
}

static inline void read_model(const char *path) {
    FILE *file = fopen(path, "r");
    REQUIRE(file != NULL && fread(model_text, 1, sizeof model_text - 1, file) > 0);
    fclose(file);
}

static inline bool model_says(const char *text) { return strstr(model_text, text) != NULL; }

/* A number for each channel, from behind this key of the model. */
static inline void read_numbers(const char *key, float *numbers) {
    char *text = strstr(model_text, key);
    REQUIRE(text != NULL);
    text += strlen(key);
    for (int channel = 0; channel < channels; channel++) numbers[channel] = strtof(strpbrk(text, "0123456789"), &text);
}

static inline void set_pixel(int channel, int place, float value) {
    image[channel * height * width + place] = (value - mean[channel]) / deviation[channel];
}

static inline int count_of(int output) { return output == SCORES ? HUES : HUES * height * width; }

static inline void compute(void) {
    static const float weights[HUES][3] = {{-1, -1, 1}, {-1, 1, 1}, {-1, 1, -1}, {1, -1, 1}, {1, -1, -1}, {1, 1, -1}};
    int pixels = height * width;
    for (int hue = 0; hue < HUES; hue++) {
        results[SCORES][hue] = 0;
        for (int place = 0; place < pixels; place++) {
            float sum = 0;
            for (int channel = 0; channel < 3; channel++) sum += weights[hue][channel] * image[channel % channels * pixels + place];
            results[MAP][hue * pixels + place] = sum;
            results[NEGATED][hue * pixels + place] = -sum;
            results[SCORES][hue] += sum / (float)pixels;
        }
    }
}
