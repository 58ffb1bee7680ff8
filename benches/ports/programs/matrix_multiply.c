/* Multiplies two matrices of integers, which lie in a mapped file, by the schoolbook's three loops.
 * Threads share out the rows. */
#include "port.h"

enum { SIDE = 1050 };

static long rows;
static int *left, *right, *product;

static void generate(void) {
    uint64_t seed = 14;
    FILE *file = create("matrix_multiply.in");
    for (long i = 0; i < (SIDE + scaled(SIDE)) * SIDE; i++) fwrite(&(int){below(&seed, 11)}, sizeof(int), 1, file);
    finish(file);
}

static void *work(void *index) {
    for (long i = share(rows, (intptr_t)index); i < share(rows, (intptr_t)index + 1); i++)
        for (long j = 0; j < SIDE; j++) {
            int sum = 0;
            for (long k = 0; k < SIDE; k++) sum += left[i * SIDE + k] * right[k * SIDE + j];
            product[i * SIDE + j] = sum;
        }
    return NULL;
}

static long dot(const int *row, const long *vector) {
    long sum = 0;
    for (long k = 0; k < SIDE; k++) sum += row[k] * vector[k];
    return sum;
}

int main(int argc, char **argv) {
    begin(argc, argv, generate);
    long size;
    rows = scaled(SIDE);
    right = map_file("matrix_multiply.in", &size), left = right + SIDE * SIDE;
    CHECK(size == (SIDE + rows) * SIDE * (long)sizeof(int));
    product = allocate(rows * SIDE, sizeof(int));
    in_threads(threads, work);

    /* Freivalds' check: both sides do the same to a random vector. */
    uint64_t seed = 16, digest = 0;
    long vector[SIDE], halfway[SIDE];
    for (long k = 0; k < SIDE; k++) vector[k] = 1 + below(&seed, 1000);
    for (long k = 0; k < SIDE; k++) halfway[k] = dot(right + k * SIDE, vector);
    for (long i = 0; i < rows; i++) {
        long value = dot(product + i * SIDE, vector);
        CHECK(value == dot(left + i * SIDE, halfway));
        digest = fold(digest, value);
    }
    printf("%ld by %d, digest %016" PRIx64 "\n", rows, SIDE, digest);
}
