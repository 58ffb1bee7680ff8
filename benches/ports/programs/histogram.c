/* Counts how often each value of red, green and blue occurs in a mapped picture. Each thread has
 * its counters in the heap. Several passes stand in for the original's 1.4 GB. */
#include "port.h"

enum { ROWS = 8000, ROW = 3 * 8192, PASSES = 24 };

typedef struct {
    long counts[3][256];
} Histogram;

static const uint8_t *picture;
static long size;
static Histogram *histograms;

static void generate(void) {
    static uint64_t row[ROW / 8];
    uint64_t seed = 11;
    FILE *file = create("histogram.in");
    for (long y = 0; y < scaled(ROWS); y++) {
        for (int x = 0; x < ROW / 8; x++) row[x] = draw(&seed) | (y % 2 ? 0x8080808080808080 : 0);
        fwrite(row, ROW, 1, file);
    }
    finish(file);
}

static void *work(void *index) {
    long thread = (intptr_t)index;
    Histogram *own = &histograms[thread];
    const uint8_t *first = picture + 3 * share(size / 3, thread), *end = picture + 3 * share(size / 3, thread + 1);
    for (int pass = 0; pass < PASSES; pass++)
        for (const uint8_t *pixel = first; pixel < end; pixel += 3)
            own->counts[0][pixel[0]]++, own->counts[1][pixel[1]]++, own->counts[2][pixel[2]]++;
    return NULL;
}

int main(int argc, char **argv) {
    begin(argc, argv, generate);
    picture = map_file("histogram.in", &size);
    histograms = zeroed(threads, sizeof(Histogram));
    in_threads(threads, work);

    uint64_t digest = 0;
    long pixels = 0, brightness = 0;
    for (int colour = 0; colour < 3; colour++)
        for (int value = 0; value < 256; value++) {
            long count = 0;
            for (int thread = 0; thread < threads; thread++) count += histograms[thread].counts[colour][value];
            digest = fold(digest, count);
            pixels += count, brightness += count * value;
        }
    for (long i = 0; verifying && i < size; i++) brightness -= PASSES * picture[i];
    CHECK(pixels == PASSES * size && (!verifying || brightness == 0));
    printf("%ld pixels, digest %016" PRIx64 "\n", size / 3, digest);
}
