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

int main(void) {
    static pthread_once_t in_global = PTHREAD_ONCE_INIT;
    pthread_once_t *places[] = {&in_global, persistent(sizeof in_global)};
    for (int i = 0; i < 2; i++) {
        once = places[i];
        runs = persistent(sizeof *runs);
        in_threads(4, call);
    }
}
