/* One thread's exit runs the handlers, flushes stdio and ends them all. */
#include "check.h"

static void farewell(void) { puts("exit handler"); }

static void *leave(void *unused) {
    (void)unused;
    exit(7);
}

int main(void) {
    static struct committer committer;
    start_committer(&committer);
    atexit(farewell);
    puts("buffered");
    in_threads(1, leave);
    puts("not reached");
}
