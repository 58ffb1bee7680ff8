/* All threads have one process id and one parent, and each its own thread id. */
#include "check.h"

static pid_t process, parent;

static void *compare(void *unused) {
    CHECK(getpid() == process && getppid() == parent && gettid() != process);
    return unused;
}

int main(void) {
    process = getpid(), parent = getppid();
    CHECK(gettid() == process);
    in_threads(3, compare);
}
