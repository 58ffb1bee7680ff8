/* A failed exec changes nothing. One that works ends the other threads and keeps the process id. */
#include "check.h"

static void *replace(void *unused) {
    CHECK(execl("/no/such/program", "x", NULL) == -1 && errno == ENOENT);
    char *script = persistent(64);
    sprintf(script, "test $$ = %d && echo replaced; exit 8", getpid());
    execl("/bin/sh", "sh", "-c", script, NULL);
    return unused;
}

int main(void) {
    static struct committer committer;
    start_committer(&committer);
    in_threads(1, replace);
}
