/* The first steps of a principal component analysis: the mean of each row of a matrix, then the
 * covariance of each pair of rows. Threads take the next row under a lock, and store each result on
 * both sides of the diagonal, so between two locks a thread writes to every later row of the output. */
#include "port.h"

enum { SIDE = 1800, GRID = 100 };

static long rows, columns, rows_taken;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int **matrix, **covariance, *means;

static void *find_means(void *index) {
    for (long i = share(rows, (intptr_t)index); i < share(rows, (intptr_t)index + 1); i++) {
        long sum = 0;
        for (long k = 0; k < columns; k++) sum += matrix[i][k];
        means[i] = sum / columns;
    }
    return NULL;
}

static long next_row(void) {
    pthread_mutex_lock(&lock);
    long row = rows_taken++;
    pthread_mutex_unlock(&lock);
    return row;
}

static void *find_covariance(void *unused) {
    for (long i; (i = next_row()) < rows;)
        for (long j = i; j < rows; j++) {
            int sum = 0;
            for (long k = 0; k < columns; k++) sum += (matrix[i][k] - means[i]) * (matrix[j][k] - means[j]);
            covariance[i][j] = covariance[j][i] = sum;
        }
    return unused;
}

int main(int argc, char **argv) {
    begin(argc, argv, NULL);
    uint64_t seed = 5, digest = 0;
    rows = columns = SIDE * cbrt(scale / 100.0);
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
