#include "arguments.h"
#include "runner.h"

#include <stdlib.h>
#include <string.h>

#define MAX_SETTINGS 32
#define MAX_COUNT 100000000
#define USAGE                                                                                   \
    "usage: runner check | time MODEL SAMPLES [OUT] | infer MODEL SAMPLES OUT, with --library " \
    "PATH, --threads N, --runs N, --warmup N, --set NAME=VALUE"

Arguments arguments = {.threads = 1, .warmup = 3};

static struct {
    const char *text;
    bool is_used;
} settings[MAX_SETTINGS];
static int setting_count;

static int count_of(const char *name, const char *text, int least) {
    char *end;
    long count = strtol(text, &end, 10);
    if (text[0] < '0' || text[0] > '9' || *end != '\0' || count < least || count > MAX_COUNT) {
        fail("`%s` is a whole number from %d, not `%s`", name, least, text);
    }
    return (int)count;
}

static void take_option(const char *name, const char *value) {
    if (strcmp(name, "--library") == 0) {
        arguments.library = value;
    } else if (strcmp(name, "--threads") == 0) {
        arguments.threads = count_of("threads", value, 1);
    } else if (strcmp(name, "--runs") == 0) {
        arguments.runs = strcmp(value, "auto") == 0 ? 0 : count_of("runs", value, 1);
    } else if (strcmp(name, "--warmup") == 0) {
        arguments.warmup = count_of("warmup", value, 0);
    } else if (strcmp(name, "--set") == 0 && strchr(value, '=') != NULL && setting_count < MAX_SETTINGS) {
        settings[setting_count++].text = value;
    } else {
        fail("`%s %s` is not understood; " USAGE, name, value);
    }
}

void parse_arguments(int count, char **words) {
    const char *plain[4] = {""};
    int plain_count = 0;
    for (int index = 1; index < count; index++) {
        if (strncmp(words[index], "--", 2) == 0 && index + 1 < count) {
            take_option(words[index], words[index + 1]);
            index++;
        } else if (strncmp(words[index], "--", 2) != 0 && plain_count < 4) {
            plain[plain_count++] = words[index];
        } else {
            fail(USAGE);
        }
    }
    if (strcmp(plain[0], "check") == 0 && plain_count == 1) {
        arguments.action = ACTION_CHECK;
    } else if (strcmp(plain[0], "time") == 0 && plain_count >= 3) {
        arguments.action = ACTION_TIME;
    } else if (strcmp(plain[0], "infer") == 0 && plain_count == 4) {
        arguments.action = ACTION_INFER;
    } else {
        fail(USAGE);
    }
    arguments.model = plain[1];
    arguments.samples = plain[2];
    arguments.out = plain[3];
}

const char *setting(const char *name, const char *otherwise) {
    size_t length = strlen(name);
    const char *value = otherwise;
    for (int index = 0; index < setting_count; index++) {
        if (strncmp(settings[index].text, name, length) == 0 && settings[index].text[length] == '=') {
            settings[index].is_used = true;
            value = settings[index].text + length + 1;
        }
    }
    return value;
}

void check_settings_used(void) {
    for (int index = 0; index < setting_count; index++) {
        if (!settings[index].is_used) fail("this runtime does not read `--set %s`", settings[index].text);
    }
}
