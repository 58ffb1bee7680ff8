/* One thread's wild store ends them all, by SIGSEGV. */
#include "check.h"

static void *crash(void *nowhere) {
    *(volatile int *)nowhere = 1;
    return NULL;
}

int main(void) {
    static struct committer committer;
    start_committer(&committer);
    in_threads(1, crash);
}
