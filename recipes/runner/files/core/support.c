/* Errors, memory, text and files. */
#include "runner.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What vector instructions want. Some runtimes also read that far past a tensor's end. */
#define ALIGNMENT 64

static char *formatted(const char *format, va_list arguments) {
    char *text = NULL;
    if (vasprintf(&text, format, arguments) < 0) {
        fputs("error: the board is out of memory\n", stderr);
        exit(1);
    }
    return text;
}

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *message = formatted(format, arguments);
    va_end(arguments);
    for (char *at = message; (at = strpbrk(at, "\r\n")) != NULL;) *at = ' ';
    fflush(stdout);
    fprintf(stderr, "error: %s\n", message);
    /* A runtime that has just failed may crash or hang in its own clean-up. */
    _Exit(1);
}

char *text_of(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = formatted(format, arguments);
    va_end(arguments);
    return text;
}

void *allocate(size_t count, size_t size) {
    size_t bytes;
    void *memory;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2 ||
        posix_memalign(&memory, ALIGNMENT, bytes + ALIGNMENT) != 0) {
        fail("the board has no memory for %zu values of %zu bytes", count, size);
    }
    return memset(memory, 0, bytes + ALIGNMENT);
}

void *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    if (file == NULL || fseek(file, 0, SEEK_END) != 0) fail("cannot read %s: %s", path, strerror(errno));
    long length = ftell(file);
    if (length < 0) fail("cannot read %s: %s", path, strerror(errno));
    rewind(file);
    char *content = allocate((size_t)length + 1, 1);
    if (fread(content, 1, (size_t)length, file) != (size_t)length) fail("cannot read all of %s", path);
    fclose(file);
    if (size != NULL) *size = (size_t)length;
    return content;
}
