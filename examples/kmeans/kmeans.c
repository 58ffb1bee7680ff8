/* k-means that continues from its last iteration after a crash.
 *
 *     cc -O2 examples/kmeans/kmeans.c -o kmeans $(pkg-config --cflags --libs nvthreads)
 *     ./kmeans POINTS K
 *
 * It prints each cluster's size and centre. Only `struct progress` is persistent: the points are
 * read again, and each iteration is one critical section. */
#include <nvthreads.h>
#include <pthread.h>
#include <stdint.h>

#include "points.h"

enum { THREADS = 4, MOST_ITERATIONS = 1000 };

struct progress {
    uint64_t input; /* a hash of the points and k */
    uint64_t iterations;
    double centres[];
};

/* One thread's part of the points, and for each cluster its coordinate sums and then its count. */
struct share {
    size_t from, to;
    double *sums;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct progress *progress;
static struct points points;
static size_t k;

static size_t nearest(const double *point) {
    size_t best = 0;
    double least = INFINITY;
    for (size_t cluster = 0; cluster < k; cluster++) {
        const double *centre = progress->centres + cluster * points.dimensions;
        double distance = 0;
        for (size_t axis = 0; axis < points.dimensions; axis++)
            distance += (point[axis] - centre[axis]) * (point[axis] - centre[axis]);
        if (distance < least) least = distance, best = cluster;
    }
    return best;
}

static void *assign(void *argument) {
    struct share *share = argument;
    for (size_t i = share->from; i < share->to; i++) {
        const double *point = points.values + i * points.dimensions;
        double *sum = share->sums + nearest(point) * (points.dimensions + 1);
        for (size_t axis = 0; axis < points.dimensions; axis++) sum[axis] += point[axis];
        sum[points.dimensions]++;
    }
    return NULL;
}

/* Adds the shares up in a fixed order, so that every run rounds alike. */
static double *sum_clusters(void) {
    size_t length = k * (points.dimensions + 1);
    struct share shares[THREADS];
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        shares[i] = (struct share){points.count * i / THREADS, points.count * (i + 1) / THREADS,
                                   checked(calloc(length, sizeof(double)))};
        if (pthread_create(&threads[i], NULL, assign, &shares[i])) errx(1, "cannot start a thread");
    }
    double *sums = checked(calloc(length, sizeof *sums));
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        for (size_t at = 0; at < length; at++) sums[at] += shares[i].sums[at];
        free(shares[i].sums);
    }
    return sums;
}

/* A crash leaves either all of the old centres or all of the new ones. */
static bool move_centres(const double *sums) {
    bool moved = false;
    pthread_mutex_lock(&lock);
    for (size_t cluster = 0; cluster < k; cluster++) {
        const double *sum = sums + cluster * (points.dimensions + 1);
        double *centre = progress->centres + cluster * points.dimensions;
        for (size_t axis = 0; axis < points.dimensions && sum[points.dimensions]; axis++) {
            double mean = sum[axis] / sum[points.dimensions];
            moved |= mean != centre[axis];
            centre[axis] = mean;
        }
    }
    progress->iterations += moved;
    pthread_mutex_unlock(&lock);
    return moved;
}

static uint64_t input_hash(void) {
    uint64_t hash = k << 32 | points.dimensions, bits;
    for (size_t i = 0; i < points.count * points.dimensions; i++) {
        memcpy(&bits, &points.values[i], sizeof bits);
        hash = (hash << 5 | hash >> 59) * 31 + bits;
    }
    return hash;
}

static void find_or_begin(void) {
    size_t centre_size = points.dimensions * sizeof(double);
    if ((progress = nvfind("kmeans", NULL))) {
        if (progress->input != input_hash())
            errx(1, "the store holds an unfinished run on other input: use nvthreads run --fresh");
        fprintf(stderr, "continuing after iteration %ju\n", (uintmax_t)progress->iterations);
        return;
    }
    pthread_mutex_lock(&lock);
    if (!(progress = nvmalloc(sizeof *progress + k * centre_size, "kmeans")))
        errx(1, "%s", nvthreads_errmsg());
    progress->input = input_hash();
    for (size_t cluster = 0; cluster < k; cluster++)
        memcpy(progress->centres + cluster * points.dimensions,
               points.values + cluster * points.count / k * points.dimensions, centre_size);
    pthread_mutex_unlock(&lock);
}

int main(int argc, char **argv) {
    if (argc != 3) errx(2, "usage: kmeans POINTS K");
    points = read_points(argv[1]);
    char *end;
    k = strtoul(argv[2], &end, 10);
    if (*end || k < 1 || k > points.count) errx(2, "K must be from 1 to %zu", points.count);
    fprintf(stderr, "%zu points of %zu dimensions\n", points.count, points.dimensions);
    find_or_begin();

    double *sums = sum_clusters();
    while (progress->iterations < MOST_ITERATIONS && move_centres(sums)) {
        fprintf(stderr, "iteration %ju\n", (uintmax_t)progress->iterations);
        free(sums);
        sums = sum_clusters();
    }
    if (progress->iterations == MOST_ITERATIONS) warnx("stopped before the centres came to rest");
    for (size_t cluster = 0; cluster < k; cluster++) {
        printf("%.0f", sums[cluster * (points.dimensions + 1) + points.dimensions]);
        for (size_t axis = 0; axis < points.dimensions; axis++)
            printf(" %.6f", progress->centres[cluster * points.dimensions + axis]);
        putchar('\n');
    }
    if (fflush(stdout)) err(1, "cannot write the clusters");
    return nvfree(progress) != 0;
}
