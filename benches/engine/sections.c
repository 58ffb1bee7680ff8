/* sections THREADS COUNT BYTES shared|own [MEBIBYTES IDLE]
 *
 * Each thread runs COUNT sections that change BYTES bytes of one page, under a lock and on a page
 * that all share or that are its own. Prints the nanoseconds per section, the last sync included.
 * Beside them may be objects of 1 MiB, each with one page written, and threads that wait. */
#include "../../tests/behaviour/programs/check.h"

static struct {
    _Alignas(128) pthread_mutex_t lock;
} locks[64];
static long count, words;
static unsigned long *pages;
static int own;
static pthread_barrier_t barrier;

static void *work(void *index) {
    long slot = own ? (intptr_t)index : 0;
    unsigned long *page = pages + slot * PAGE / sizeof(long);
    pthread_barrier_wait(&barrier);
    for (long i = 0; i < count; i++) {
        pthread_mutex_lock(&locks[slot].lock);
        unsigned long next = page[0] + 0x0101010101010101;
        for (long word = 0; word < words; word++) page[word] = next;
        pthread_mutex_unlock(&locks[slot].lock);
    }
    pthread_barrier_wait(&barrier);
    return NULL;
}

static void *idle(void *unused) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    OK(pthread_mutex_lock(&lock));
    for (;;) pthread_cond_wait(&never, &lock);
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 5 || argc == 7);
    for (int i = 0; argc == 7 && i < atoi(argv[5]); i++) *(volatile char *)persistent(1 << 20) = 1;
    for (int i = 0; argc == 7 && i < atoi(argv[6]); i++) start(idle, NULL);
    int threads = atoi(argv[1]), (*checkpoint)(void) = dlsym(RTLD_DEFAULT, "nvcheckpoint");
    count = atol(argv[2]), words = atol(argv[3]) / sizeof(long), own = strcmp(argv[4], "own") == 0;
    pages = (void *)(((uintptr_t)persistent((threads + 1) * PAGE) + PAGE - 1) / PAGE * PAGE);
    OK(pthread_barrier_init(&barrier, NULL, threads + 1));
    for (intptr_t i = 0; i < threads; i++) start(work, (void *)i);
    usleep(argc == 7 ? 300000 : 10000);

    struct timespec from = in_ms(CLOCK_MONOTONIC, 0);
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    if (checkpoint) OK(checkpoint());
    struct timespec to = in_ms(CLOCK_MONOTONIC, 0);
    CHECK(pages[0] == 0x0101010101010101UL * count * (own ? 1 : threads));
    printf("%f\n", ((to.tv_sec - from.tv_sec) * 1e9 + (to.tv_nsec - from.tv_nsec)) / threads / count);
}
