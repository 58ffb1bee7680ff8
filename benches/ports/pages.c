/* pages THREADS PERCENT: the paper's microbenchmark.
 *
 * Threads share out 1,000 pages. In each of its sections, a thread fills a random stretch of each
 * of its pages, PERCENT of it long, with new words. There are more sections for shorter stretches. */
#include "programs/port.h"

enum { PAGES = 1000, WORDS = 512 };

static uint64_t (*pages)[WORDS];

static void *work(void *index) {
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    long thread = (intptr_t)index, length = scaled(WORDS);
    long first = share(PAGES, thread), end = share(PAGES, thread + 1);
    uint64_t seed = mix(thread);
    for (long section = 0; section < 40000 / scale; section++) {
        pthread_mutex_lock(&lock);
        for (long page = first; page < end; page++) {
            uint64_t *stretch = pages[page] + below(&seed, WORDS - length + 1);
            for (long word = 0; word < length; word++) stretch[word] = draw(&seed);
        }
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

int main(int argc, char **argv) {
    begin(argc, argv, NULL);
    CHECK(scale <= 100 && (pages = aligned_alloc(sizeof *pages, PAGES * sizeof *pages)));
    memset(pages, 0, PAGES * sizeof *pages);
    in_threads(threads, work);
    uint64_t digest = 0;
    for (long page = 0; page < PAGES; page++)
        for (long word = 0; word < WORDS; word++) digest = digest * 31 + pages[page][word];
    printf("%016" PRIx64 "\n", digest);
}
