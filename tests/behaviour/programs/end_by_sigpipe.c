/* One thread's write to a closed pipe ends them all, by SIGPIPE. */
#include "check.h"

static void *write_to_nobody(void *unused) {
    int ends[2];
    OK(pipe(ends));
    OK(close(ends[0]));
    CHECK(write(ends[1], "x", 1) == 1);
    return unused;
}

int main(void) { in_threads(1, write_to_nobody); }
