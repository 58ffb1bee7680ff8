/* Threads write all over a large object in one phase and only read it in others, for which the engine
 * seals their pages. No store may be lost then: the program's, a handler's or the kernel's. */
#include "check.h"

enum { PAGES = 1500, ROUNDS = 6 };

static struct page {
    long by[2], by_handler, by_kernel;
    char rest[PAGE - 4 * sizeof(long)];
} *pages;

static pthread_barrier_t barrier;
static pthread_t second;

static void on_signal(int number) {
    (void)number;
    pages[PAGES / 2].by_handler++;
    __atomic_add_fetch(&current_step, 1, __ATOMIC_SEQ_CST);
}

static void work(int self) {
    int ends[2], sealed = 0;
    OK(pipe(ends));
    for (long round = 1; round <= ROUNDS; round++) {
        for (long i = 0; i < PAGES; i++) pages[i * 617 % PAGES].by[self]++;
        pthread_barrier_wait(&barrier);
        sealed += is_protected(&pages[PAGES / 3]);
        /* The other thread has probably arrived at the next barrier by then. */
        if (self == 0) usleep(5000), OK(pthread_kill(second, SIGUSR1)), await(round);
        for (int phase = 0; phase < 3; phase++) pthread_barrier_wait(&barrier);
        CHECK(self || (write(ends[1], &round, 8) == 8 && read(ends[0], &pages[7].by_kernel, 8) == 8));
        pthread_barrier_wait(&barrier);
        for (long i = 0; i < PAGES; i++) CHECK(pages[i].by[0] == round && pages[i].by[1] == round);
        CHECK(pages[PAGES / 2].by_handler == round && pages[7].by_kernel == round);
        pthread_barrier_wait(&barrier);
    }
    const char *kind = getenv("TEST_THREADS");
    CHECK(self || !sealed == (!kind || strcmp(kind, "shared") == 0));
}

static void *work_second(void *unused) { return work(1), unused; }

int main(void) {
    pages = persistent(PAGES * sizeof *pages);
    signal(SIGUSR1, on_signal);
    OK(pthread_barrier_init(&barrier, NULL, 2));
    second = start(work_second, NULL);
    work(0);
    join(second);
}
