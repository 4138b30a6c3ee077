/* The runner's command line. */
#ifndef ARGUMENTS_H
#define ARGUMENTS_H

typedef enum { ACTION_CHECK, ACTION_TIME, ACTION_INFER } Action;

typedef struct {
    Action action;
    const char *model;
    const char *samples;
    /* The folder for outputs. `time` needs none, and writes those of one run if it gets one. */
    const char *out;
    const char *library;
    int threads;
    /* 0 for as many as it takes. */
    int runs;
    int warmup;
} Arguments;

extern Arguments arguments;

void parse_arguments(int count, char **words);
/* Fails on a `--set` that the runtime has not asked for by now. */
void check_settings_used(void);

#endif
