/* A runtime's file, named by RUNTIME, with a second clock directly around its run call. */
#define runtime_run bare_run
#define runtime_close bare_close
#include RUNTIME
#undef runtime_run
#undef runtime_close

#include <time.h>

#define MAX_RUNS 100000

static long long nanoseconds[MAX_RUNS];
static int run_count;

void runtime_run(void) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    bare_run();
    clock_gettime(CLOCK_MONOTONIC, &end);
    if (run_count < MAX_RUNS) nanoseconds[run_count++] = (end.tv_sec - start.tv_sec) * 1000000000LL + end.tv_nsec - start.tv_nsec;
}

void runtime_close(void) {
    for (int run = 0; run < run_count; run++) printf("inner: %lld ns\n", nanoseconds[run]);
    bare_close();
}
