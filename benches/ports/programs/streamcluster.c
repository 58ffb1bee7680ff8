/* Online k-median clustering. Each block of a stream is clustered by local search for facility
 * location, and at the end so are the blocks' weighted centres. Trying one point as a new centre
 * takes little work and nine barriers, which bound the program. */
#include "port.h"

#include "barrier.h"

enum { POINTS = 40960, BLOCK = 4096, DIMENSIONS = 64, SOURCES = 15 };
enum { FEWEST = 10, MOST = 20, SEARCHES = 8, TRIALS = 100 };

typedef struct {
    float weight, cost, *coordinates;
    long centre;
} Point;

/* What one thread found in a trial. `saving` says, by centre, what closing it would save. */
typedef struct {
    long centres;
    double opening, *saving;
} Findings;

static Point *points;
static long count, *numbers;
static bool *is_centre, *would_switch;
static Findings *findings;
static double *savings;
static Barrier barrier = NEW_BARRIER;

static float distance(const Point *a, const Point *b) {
    float sum = 0;
    for (int d = 0; d < DIMENSIONS; d++) {
        float difference = a->coordinates[d] - b->coordinates[d];
        sum += difference * difference;
    }
    return sum;
}

/* Opens `candidate` at the given price, and closes the centres that it makes not worth theirs, if
 * that lowers the cost. Returns the number of centres. */
static long try_centre(long thread, long candidate, double price) {
    long first = share(count, thread), end = share(count, thread + 1), own = 0, before = 0, centres = 0;
    if (thread == 0) findings = allocate(threads, sizeof(Findings));
    meet(&barrier);

    for (long i = first; i < end; i++)
        if (is_centre[i]) numbers[i] = own++;
    findings[thread].centres = own;
    meet(&barrier);

    for (long other = 0; other < threads; other++) {
        if (other == thread) before = centres;
        centres += findings[other].centres;
    }
    meet(&barrier);

    for (long i = first; i < end; i++)
        if (is_centre[i]) numbers[i] += before;
    if (thread == 0) savings = allocate(centres, sizeof(double));
    double opening = 0, *saving = zeroed(centres, sizeof(double));
    memset(would_switch + first, 0, end - first);
    meet(&barrier);

    for (long i = first; i < end; i++) {
        float extra = distance(&points[i], &points[candidate]) * points[i].weight - points[i].cost;
        if (extra < 0) would_switch[i] = true, opening += extra;
        else saving[numbers[points[i].centre]] -= extra;
    }
    findings[thread].saving = saving;
    meet(&barrier);

    for (long centre = before; centre < before + own; centre++) {
        savings[centre] = price;
        for (long other = 0; other < threads; other++) savings[centre] += findings[other].saving[centre];
        if (savings[centre] > 0) opening -= savings[centre];
    }
    findings[thread].opening = opening;
    meet(&barrier);

    static double change;
    if (thread == 0) change = price;
    for (long other = 0; thread == 0 && other < threads; other++) change += findings[other].opening;
    meet(&barrier);

    if (change < 0) {
        for (long i = first; i < end; i++) {
            if (would_switch[i] || savings[numbers[points[i].centre]] > 0) {
                points[i].cost = distance(&points[i], &points[candidate]) * points[i].weight;
                points[i].centre = candidate;
            }
            is_centre[i] = points[i].centre == i;
        }
    }
    meet(&barrier);

    free(saving);
    if (thread == 0) free(savings), free(findings);
    meet(&barrier);
    return centres;
}

static double first_price;

/* Every thread draws the same candidates, and moves the price of a centre alike. */
static void *search(void *index) {
    uint64_t seed = 7;
    double price = first_price;
    for (int round = 0; round < SEARCHES; round++) {
        long centres = 0;
        for (int trial = 0; trial < TRIALS; trial++) centres = try_centre((intptr_t)index, below(&seed, count), price);
        if (centres < FEWEST) price /= 3;
        if (centres > MOST) price *= 2;
    }
    return NULL;
}

/* Clusters `points`, and returns the cost. */
static double cluster(void) {
    double cost = 0;
    numbers = allocate(count, sizeof(long));
    is_centre = zeroed(count, sizeof(bool)), would_switch = allocate(count, sizeof(bool));
    is_centre[0] = true;
    for (Point *p = points; p < points + count; p++) p->centre = 0, cost += p->cost = distance(p, points) * p->weight;
    first_price = cost / MOST;
    in_threads(threads, search);
    cost = 0;
    for (Point *p = points; p < points + count; p++) {
        CHECK(is_centre[p->centre] && p->cost == distance(p, &points[p->centre]) * p->weight);
        cost += p->cost;
    }
    free(numbers), free(is_centre), free(would_switch);
    return cost;
}

static Point *summary;
static long summarized;

/* Appends each cluster's mean to the summary, with the cluster's weight. */
static void summarize(void) {
    for (long centre = 0; centre < count; centre++) {
        if (points[centre].centre != centre) continue;
        Point mean = {.coordinates = zeroed(DIMENSIONS, sizeof(float))};
        for (Point *p = points; p < points + count; p++) {
            if (p->centre != centre) continue;
            for (int d = 0; d < DIMENSIONS; d++) mean.coordinates[d] += p->coordinates[d] * p->weight;
            mean.weight += p->weight;
        }
        for (int d = 0; d < DIMENSIONS; d++) mean.coordinates[d] /= mean.weight;
        summary = with_room(summary, summarized, sizeof(Point));
        summary[summarized++] = mean;
    }
}

int main(int argc, char **argv) {
    begin(argc, argv, NULL);
    uint64_t seed = 8;
    float *block = allocate(BLOCK * DIMENSIONS, sizeof(float));
    points = allocate(BLOCK, sizeof(Point));
    for (long left = scaled(POINTS); left; left -= count) {
        count = left < BLOCK ? left : BLOCK;
        for (long i = 0; i < count; i++) {
            uint64_t source = mix(below(&seed, SOURCES));
            points[i] = (Point){.weight = 1, .coordinates = block + i * DIMENSIONS};
            for (int d = 0; d < DIMENSIONS; d++) points[i].coordinates[d] = uniform(&source) + uniform(&seed) / 2;
        }
        cluster();
        summarize();
    }
    points = summary, count = summarized;
    double cost = cluster(), weight = 0;
    long centres = 0;
    for (long i = 0; i < count; i++) centres += points[i].centre == i, weight += points[i].weight;
    CHECK(weight == scaled(POINTS) && centres >= FEWEST && centres <= MOST);
    printf("%.0f points, %ld centres, cost %.3f\n", weight, centres, cost);
}
