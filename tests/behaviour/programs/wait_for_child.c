/* Any thread may wait for a child of the process, and threads are not children. */
#include "check.h"

static pid_t child;

static void *fork_child(void *unused) {
    if ((child = fork()) == 0) {
        usleep(20000);
        _exit(6);
    }
    return unused;
}

static void *reap(void *unused) {
    int status;
    CHECK(wait(&status) == child && WEXITSTATUS(status) == 6);
    CHECK(wait(&status) == -1 && errno == ECHILD);
    return unused;
}

int main(void) {
    fork_child(NULL);
    in_threads(1, reap);
    in_threads(1, fork_child);
    reap(NULL);
}
