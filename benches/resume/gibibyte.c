/* Fills as many GiB as it is told, or one, says so, and then dirties a different 1% of the pages,
 * scattered, at each SIGALRM. */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 512 };

int main(int count, char **words) {
    size_t pages = (count > 1 ? strtoul(words[1], NULL, 10) : 1) << 18;
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGALRM);
    sigprocmask(SIG_BLOCK, &wanted, NULL);
    volatile uint64_t *memory = aligned_alloc(4096, pages * WORDS * 8);
    for (size_t i = 0; i < pages * WORDS; i++)
        memory[i] = i * 0x9e3779b97f4a7c15;
    for (int round = 0, signal;; round++) {
        printf("round %d\n", round);
        fflush(stdout);
        sigwait(&wanted, &signal);
        for (size_t page = (size_t)round % 100; page < pages; page += 100)
            memory[page * WORDS]++;
    }
}
