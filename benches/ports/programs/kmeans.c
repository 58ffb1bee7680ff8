/* Lloyd's algorithm on points with integer coordinates. As in Phoenix, each point is an allocation,
 * and each round starts new threads twice: to label the points, and to move the means. */
#include "port.h"

enum { POINTS = 100000, MEANS = 100, DIMENSIONS = 3, GRID = 1000, MOST_ROUNDS = 80 };

static long count, *relabelled;
static int **points, **means, *labels;

static int **scatter(long number, uint64_t seed) {
    int **all = allocate(number, sizeof(int *));
    for (long i = 0; i < number; i++) {
        all[i] = allocate(DIMENSIONS, sizeof(int));
        for (int d = 0; d < DIMENSIONS; d++) all[i][d] = below(&seed, GRID);
    }
    return all;
}

static int distance(const int *a, const int *b) {
    int sum = 0;
    for (int d = 0; d < DIMENSIONS; d++) sum += (a[d] - b[d]) * (a[d] - b[d]);
    return sum;
}

static void *label_points(void *index) {
    long thread = (intptr_t)index, changes = 0;
    for (long i = share(count, thread), end = share(count, thread + 1); i < end; i++) {
        int nearest = 0, least = distance(points[i], means[0]);
        for (int mean = 1; mean < MEANS; mean++) {
            int away = distance(points[i], means[mean]);
            if (away < least) nearest = mean, least = away;
        }
        if (labels[i] != nearest) labels[i] = nearest, changes++;
    }
    relabelled[thread] = changes;
    return NULL;
}

static void *move_means(void *index) {
    long *sum = allocate(DIMENSIONS, sizeof(long));
    for (int mean = share(MEANS, (intptr_t)index); mean < share(MEANS, (intptr_t)index + 1); mean++) {
        long members = 0;
        memset(sum, 0, DIMENSIONS * sizeof(long));
        for (long i = 0; i < count; i++) {
            if (labels[i] != mean) continue;
            for (int d = 0; d < DIMENSIONS; d++) sum[d] += points[i][d];
            members++;
        }
        for (int d = 0; members && d < DIMENSIONS; d++) means[mean][d] = (sum[d] + members / 2) / members;
    }
    free(sum);
    return NULL;
}

static long error(void) {
    long sum = 0;
    for (long i = 0; i < count; i++) sum += distance(points[i], means[labels[i]]);
    return sum;
}

int main(int argc, char **argv) {
    begin(argc, argv, NULL);
    count = scaled(POINTS);
    points = scatter(count, 3), means = scatter(MEANS, 4);
    labels = zeroed(count, sizeof(int));
    relabelled = zeroed(threads, sizeof(long));
    long rounds = 0, first_error = 0;
    for (long changes = 1; changes && rounds < MOST_ROUNDS; rounds++) {
        in_threads(threads, label_points);
        if (rounds == 0) first_error = error();
        in_threads(threads, move_means);
        changes = 0;
        for (int thread = 0; thread < threads; thread++) changes += relabelled[thread];
    }
    long last_error = error();
    CHECK(last_error < first_error * 0.8);
    printf("%ld points, %ld rounds, squared error %ld\n", count, rounds, last_error);
}
