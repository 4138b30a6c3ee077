/* matmul [SIZE [REPEATS]]: times products of two square int8 matrices, the core of a quantised network on a CPU. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static size_t argument(int argc, char **argv, int index, size_t usual, long most) {
    if (index >= argc) return usual;
    char *end;
    long value = strtol(argv[index], &end, 10);
    if (*end != '\0' || value < 1 || value > most) {
        fprintf(stderr, "usage: matmul [SIZE [REPEATS]]; `%s` is not a number from 1 to %ld\n", argv[index], most);
        exit(2);
    }
    return (size_t)value;
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

/* The second matrix is stored transposed, as weights are. */
static void multiply(size_t size, const int8_t *left, const int8_t *right, int32_t *product) {
    for (size_t row = 0; row < size; row++) {
        for (size_t column = 0; column < size; column++) {
            int32_t sum = 0;
            for (size_t k = 0; k < size; k++) sum += left[row * size + k] * right[column * size + k];
            product[row * size + column] = sum;
        }
    }
}

int main(int argc, char **argv) {
    size_t size = argument(argc, argv, 1, 256, 4096), repeats = argument(argc, argv, 2, 10, 100000);
    int8_t *left = malloc(size * size), *right = malloc(size * size);
    int32_t *product = malloc(size * size * sizeof *product);
    if (!left || !right || !product) {
        perror("matmul");
        return 1;
    }
    for (size_t i = 0; i < size * size; i++) {
        left[i] = (int8_t)((int)(i % 251) - 125);
        right[i] = (int8_t)((int)(i % 241) - 120);
    }
    uint32_t checksum = 0;
    for (size_t repeat = 0; repeat < repeats; repeat++) {
        double start = milliseconds();
        multiply(size, left, right, product);
        printf("took %.3f ms\n", milliseconds() - start);
        for (size_t i = 0; i < size * size; i++) checksum += (uint32_t)product[i];
    }
    printf("checksum %" PRIu32 "\n", checksum);
    return 0;
}
