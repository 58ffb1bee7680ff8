/* Fills 1 GiB, says so, and then dirties a different 1% of the pages, scattered, at each SIGALRM. */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { PAGES = 1 << 18, WORDS = 512 };

int main(void) {
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGALRM);
    sigprocmask(SIG_BLOCK, &wanted, NULL);
    volatile uint64_t *memory = aligned_alloc(4096, (size_t)PAGES * WORDS * 8);
    for (size_t i = 0; i < (size_t)PAGES * WORDS; i++)
        memory[i] = i * 0x9e3779b97f4a7c15;
    for (int round = 0, signal;; round++) {
        printf("round %d\n", round);
        fflush(stdout);
        sigwait(&wanted, &signal);
        for (size_t page = (size_t)round % 100; page < PAGES; page += 100)
            memory[page * WORDS]++;
    }
}
