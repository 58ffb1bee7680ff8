/* A spinlock passes persistent data on. */
#include "check.h"

static pthread_spinlock_t *lock;
static long *counter;

static void *count(void *index) {
    for (int i = 0; i < 2000; i++) {
        if (index) OK(pthread_spin_lock(lock));
        else while (pthread_spin_trylock(lock) == EBUSY) sched_yield();
        ++*counter;
        OK(pthread_spin_unlock(lock));
    }
    return NULL;
}

int main(void) {
    static pthread_spinlock_t in_global;
    pthread_spinlock_t *places[] = {&in_global, persistent(sizeof in_global)};
    counter = persistent(sizeof *counter);
    for (int i = 0; i < 2; i++) {
        lock = places[i];
        OK(pthread_spin_init(lock, PTHREAD_PROCESS_PRIVATE));
        in_threads(3, count);
        OK(pthread_spin_destroy(lock));
    }
    CHECK(*counter == 12000);
}
