/* What dlopen.c and deep_plugin.c load: it has data, zeroed data, a constructor and a thread-local variable. */
#include "check.h"

static int calls = 99, zeroed[4 * PAGE];
static __thread int own = 7;

__attribute__((constructor)) static void load(void) { calls++; }

int call(void) {
    CHECK(own++ == 7 && zeroed[3 * PAGE]++ == calls - 100);
    return ++calls;
}

void replace(long **count, pthread_mutex_t *lock) {
    long *next = malloc(sizeof *next);
    OK(pthread_mutex_lock(lock));
    *next = **count + 1;
    free(*count);
    *count = next;
    OK(pthread_mutex_unlock(lock));
}
