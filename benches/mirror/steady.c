/* Fills 1 GiB, and then works: steady ROUNDS STEPS. Each round computes for STEPS, and dirties 1% of
 * the pages, chosen at random. With no steps, a round waits for SIGALRM. */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { PAGES = 1 << 18, WORDS = 512 };

static uint64_t next(uint64_t state) { return state * 6364136223846793005u + 1442695040888963407u; }

int main(int count, char **words) {
    if (count != 3)
        return 2;
    long rounds = atol(words[1]), steps = atol(words[2]);
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGALRM);
    sigprocmask(SIG_BLOCK, &wanted, NULL);
    volatile uint64_t *memory = aligned_alloc(4096, (size_t)PAGES * WORDS * 8);
    uint64_t state = 1;
    for (size_t i = 0; i < (size_t)PAGES * WORDS; i++)
        memory[i] = state = next(state);
    for (long round = 0; round < rounds; round++) {
        printf("round %ld\n", round);
        fflush(stdout);
        int signal;
        if (steps == 0)
            sigwait(&wanted, &signal);
        for (long step = 0; step < steps; step++)
            state = next(state ^ state >> 29);
        for (int dirty = 0; dirty < PAGES / 100;) {
            state = next(state);
            volatile uint64_t *word = &memory[(state >> 46) * WORDS];
            dirty += *word != (uint64_t)round;
            *word = (uint64_t)round;
        }
    }
}
