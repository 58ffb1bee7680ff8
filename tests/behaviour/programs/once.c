/* A once routine runs once, and every caller sees what it stored. */
#include "check.h"

static pthread_once_t *once;
static int *runs;

static void initialize(void) {
    usleep(10000);
    ++*runs;
}

static void *call(void *unused) {
    OK(pthread_once(once, initialize));
    CHECK(*runs == 1);
    return unused;
}

static pthread_once_t cut_short = PTHREAD_ONCE_INIT;

static void stall(void) { reach(1), await(2); }

static void *call_and_stall(void *unused) {
    OK(pthread_once(&cut_short, stall));
    return unused;
}

static void leave(void) { _exit(7); }

/* A child runs the routine itself if a thread of its parent was in the middle of it. */
static void fork_meanwhile(void) {
    pthread_t thread = start(call_and_stall, NULL);
    await(1);
    int status;
    if (fork() == 0) _exit(pthread_once(&cut_short, leave));
    CHECK(wait(&status) > 0 && WEXITSTATUS(status) == 7);
    reach(2);
    join(thread);
}

int main(void) {
    fork_meanwhile();
    static pthread_once_t in_global = PTHREAD_ONCE_INIT;
    pthread_once_t *places[] = {&in_global, persistent(sizeof in_global)};
    for (int i = 0; i < 2; i++) {
        once = places[i];
        runs = persistent(sizeof *runs);
        in_threads(4, call);
    }
}
