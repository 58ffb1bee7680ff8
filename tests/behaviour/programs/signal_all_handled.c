/* A program handles every signal, with all others blocked, and its handlers store persistently. */
#include "check.h"

static char *calls;

static void handle(int number) { calls[number * PAGE]++; }

static void *raise_all(void *unused) {
    for (int number = 1; number <= SIGRTMAX; number++) {
        struct sigaction action = {.sa_handler = handle}, seen;
        sigfillset(&action.sa_mask);
        if (sigaction(number, &action, NULL) != 0) {
            printf("%d cannot be handled\n", number);
            continue;
        }
        CHECK(sigaction(number, NULL, &seen) == 0 && seen.sa_handler == handle);
        OK(raise(number));
        CHECK(((volatile char *)calls)[number * PAGE] == 1);
    }
    return unused;
}

int main(void) {
    calls = persistent((SIGRTMAX + 1) * PAGE);
    in_threads(1, raise_all);
    CHECK(calls[SIGSEGV * PAGE] == 1 && calls[SIGSYS * PAGE] == 1);
}
