/* The first steps of a principal component analysis: the mean of each row of a matrix, then the
 * covariance of each pair of rows. Threads take rows in turn and store each result on both sides
 * of the diagonal, so all of them write to every page of the output. */
#include "port.h"

enum { ROWS = 1800, COLUMNS = 1800, GRID = 100 };

static long rows, columns;
static int **matrix, **covariance, *means;

static void *find_means(void *index) {
    for (long i = share(rows, (intptr_t)index); i < share(rows, (intptr_t)index + 1); i++) {
        long sum = 0;
        for (long k = 0; k < columns; k++) sum += matrix[i][k];
        means[i] = sum / columns;
    }
    return NULL;
}

static void *find_covariance(void *index) {
    for (long i = (intptr_t)index; i < rows; i += threads)
        for (long j = i; j < rows; j++) {
            int sum = 0;
            for (long k = 0; k < columns; k++) sum += (matrix[i][k] - means[i]) * (matrix[j][k] - means[j]);
            covariance[i][j] = covariance[j][i] = sum;
        }
    return NULL;
}

int main(int argc, char **argv) {
    begin(argc, argv, NULL);
    uint64_t seed = 5, digest = 0;
    rows = scale < 100 ? ROWS * sqrt(scale / 100.0) : ROWS;
    columns = scaled(ROWS * COLUMNS) / rows;
    matrix = allocate(rows, sizeof(int *)), covariance = allocate(rows, sizeof(int *));
    means = allocate(rows, sizeof(int));
    for (long i = 0; i < rows; i++) {
        matrix[i] = allocate(columns, sizeof(int)), covariance[i] = allocate(rows, sizeof(int));
        for (long k = 0; k < columns; k++) matrix[i][k] = below(&seed, GRID);
    }
    in_threads(threads, find_means);
    in_threads(threads, find_covariance);

    /* All covariances add up to the variance of the rows' sum. */
    long total = 0, *sums = zeroed(columns, sizeof(long));
    for (long i = 0; i < rows; i++) {
        for (long j = 0; j < rows; j++) total += covariance[i][j];
        for (long k = 0; k < columns; k++) sums[k] += matrix[i][k] - means[i];
        digest = fold(digest, covariance[i][i / 2]);
    }
    for (long k = 0; k < columns; k++) total -= sums[k] * sums[k];
    CHECK(total == 0);
    printf("%ld rows of %ld, digest %016" PRIx64 "\n", rows, columns, digest);
}
