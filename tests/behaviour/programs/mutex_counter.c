/* A mutex passes persistent data on, whether it lives in volatile or persistent memory. */
#include "check.h"

static pthread_mutex_t in_global = PTHREAD_MUTEX_INITIALIZER, *lock;
static long *counter;

static void *count(void *unused) {
    for (int i = 0; i < 5000; i++) {
        OK(pthread_mutex_lock(lock));
        ++*counter;
        OK(pthread_mutex_unlock(lock));
    }
    return unused;
}

int main(void) {
    pthread_mutex_t on_stack = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_t *places[] = {&in_global, &on_stack, persistent(sizeof *lock)};
    counter = persistent(sizeof *counter);
    for (int i = 0; i < 3; i++) {
        lock = places[i];
        in_threads(4, count);
        CHECK(*counter == (i + 1) * 20000);
    }
}
