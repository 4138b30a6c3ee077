/* The runner's three commands. What `time` prints is read by the parser `model-runner`. */
#include "arguments.h"
#include "outputs.h"
#include "runner.h"
#include "samples.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* With `--runs auto`, timing ends at the first of these that is reached: so many runs, and so many milliseconds. */
#define MAX_AUTO_RUNS 200
static const struct {
    int runs;
    double milliseconds;
} ENOUGH[] = {{MAX_AUTO_RUNS, 0}, {20, 250}, {10, 1000}, {3, 10000}};

static Samples samples;
static Job job;

static struct timespec now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time;
}

static double milliseconds_since(struct timespec start) {
    struct timespec end = now();
    return (double)(end.tv_sec - start.tv_sec) * 1e3 + (double)(end.tv_nsec - start.tv_nsec) / 1e6;
}

static double timed_run(void) {
    struct timespec start = now();
    runtime_run();
    double took = milliseconds_since(start);
    runtime_release();
    return took;
}

static bool is_enough(int runs, struct timespec began) {
    if (arguments.runs > 0) return runs >= arguments.runs;
    for (size_t index = 0; index < sizeof ENOUGH / sizeof ENOUGH[0]; index++) {
        if (runs >= ENOUGH[index].runs && milliseconds_since(began) >= ENOUGH[index].milliseconds) return true;
    }
    return false;
}

/* `ru_maxrss` would also count the program that started this one. */
static void print_peak_memory(void) {
    FILE *status = fopen("/proc/self/status", "r");
    if (status == NULL) return;
    char line[256];
    unsigned long kib;
    while (fgets(line, sizeof line, status) != NULL) {
        if (sscanf(line, "VmHWM: %lu", &kib) == 1) printf("peak memory: %.2f MiB\n", (double)kib / 1024);
    }
    fclose(status);
}

/* Inputs in, one run, outputs out. */
static void infer_one(void) {
    runtime_set_inputs();
    runtime_run();
    collect_outputs();
    runtime_release();
}

/* Leaves what `passes.py` needs to time an application's work around a run. */
static void keep_one_run(void) {
    struct timespec start = now();
    infer_one();
    char *took = text_of("%.6f\n", milliseconds_since(start));
    append_outputs(arguments.out);
    append_text(arguments.out, "milliseconds.txt", took);
    free(took);
}

static void measure(void) {
    int most = arguments.warmup + (arguments.runs > 0 ? arguments.runs : MAX_AUTO_RUNS);
    double *times = allocate((size_t)most, sizeof(double));
    read_next_run(&samples);
    runtime_set_inputs();
    int count = 0;
    while (count < arguments.warmup) times[count++] = timed_run();
    struct timespec began = now();
    while (!is_enough(count - arguments.warmup, began)) times[count++] = timed_run();
    puts("timed by: the native runner");
    /* Printing between the runs would wake the board's SSH server beside them. */
    for (int index = 0; index < count; index++) printf("run: inference %.6f ms\n", times[index]);
    free(times);
    print_peak_memory();
    if (arguments.out != NULL) keep_one_run();
}

static void infer_all(void) {
    for (size_t run = 0; run < samples.runs; run++) {
        read_next_run(&samples);
        infer_one();
        append_outputs(arguments.out);
    }
}

int main(int count, char **words) {
    /* So that a runtime's own messages never land in the middle of a line. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    parse_arguments(count, words);
    runtime_open();
    if (arguments.action == ACTION_CHECK) return 0;
    samples = open_samples(arguments.samples);
    job = (Job){
        .model = arguments.model,
        .threads = arguments.threads,
        .is_timed = arguments.action == ACTION_TIME,
        .input_count = samples.input_count,
        .inputs = samples.inputs,
    };
    struct timespec start = now();
    runtime_load(&job);
    printf("load: %.6f ms\n", milliseconds_since(start));
    check_settings_used();
    if (job.is_timed) {
        measure();
    } else {
        infer_all();
    }
    runtime_close();
    return 0;
}
