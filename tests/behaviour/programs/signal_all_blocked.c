/* A program blocks every signal, and finds them blocked. */
#include "check.h"

static char *pages;

static void *work(void *index) {
    sigset_t blocked;
    OK(pthread_sigmask(SIG_SETMASK, NULL, &blocked));
    CHECK(sigismember(&blocked, SIGSEGV) && sigismember(&blocked, SIGSYS));
    pages[(intptr_t)index * PAGE] = 1;
    return NULL;
}

int main(void) {
    sigset_t all;
    sigfillset(&all);
    OK(sigprocmask(SIG_SETMASK, &all, NULL));
    pages = persistent(4 * PAGE);
    in_threads(4, work);
    for (int i = 0; i < 4; i++) CHECK(pages[i * PAGE] == 1);
}
