/* One thread's abort ends them all, by SIGABRT. */
#include "check.h"

static void *crash(void *unused) {
    (void)unused;
    abort();
}

int main(void) {
    static struct committer committer;
    start_committer(&committer);
    in_threads(1, crash);
}
