/* Fits a line to the points of a mapped file. As in Phoenix, the threads add to sums that lie side
 * by side in the heap. Several passes stand in for a larger file. */
#include "port.h"

enum { POINTS = 100000000, PASSES = 10 };

typedef struct {
    int8_t x, y;
} Point;

typedef struct {
    const Point *points;
    long count, x, y, xx, yy, xy;
} Sums;

static Sums *sums;

/* Around y = x / 2 + 10. */
static void generate(void) {
    uint64_t seed = 12;
    FILE *file = create("linear_regression.in");
    for (long i = 0; i < scaled(POINTS); i++) {
        uint64_t bits = draw(&seed);
        int half = bits % 64 - 32;
        putc_unlocked(2 * half, file), putc_unlocked(half + 10 + (bits >> 8) % 32 - (bits >> 16) % 32, file);
    }
    finish(file);
}

static void *work(void *index) {
    Sums *own = &sums[(intptr_t)index];
    for (int pass = 0; pass < PASSES; pass++)
        for (long i = 0; i < own->count; i++) {
            long x = own->points[i].x, y = own->points[i].y;
            own->x += x, own->y += y, own->xx += x * x, own->yy += y * y, own->xy += x * y;
        }
    return NULL;
}

int main(int argc, char **argv) {
    begin(argc, argv, generate);
    long size;
    const Point *points = map_file("linear_regression.in", &size);
    long count = size / sizeof(Point);
    sums = zeroed(threads, sizeof(Sums));
    for (int i = 0; i < threads; i++)
        sums[i].points = points + share(count, i), sums[i].count = share(count, i + 1) - share(count, i);
    in_threads(threads, work);

    double n = (double)count * PASSES, x = 0, y = 0, xx = 0, yy = 0, xy = 0;
    for (Sums *s = sums; s < sums + threads; s++) x += s->x, y += s->y, xx += s->xx, yy += s->yy, xy += s->xy;
    double slope = (n * xy - x * y) / (n * xx - x * x), intercept = (y - slope * x) / n;
    CHECK(fabs(slope - 0.5) < 0.01 && fabs(intercept - 10) < 0.1);
    printf("y = %.9f x + %.9f, r squared %.9f\n", slope, intercept, slope * (n * xy - x * y) / (n * yy - y * y));
}
