/* Readers share a lock and see whole writes; try and timed forms fail where they must. */
#include "check.h"

static pthread_rwlock_t *lock;
static long *pair;

static void *work(void *index) {
    for (int i = 0; i < 2000; i++) {
        int writes = (intptr_t)index % 2;
        OK(writes ? pthread_rwlock_wrlock(lock) : pthread_rwlock_rdlock(lock));
        CHECK(pair[0] == pair[PAGE]);
        if (writes) pair[PAGE] = ++pair[0];
        OK(pthread_rwlock_unlock(lock));
    }
    return NULL;
}

static void *beside_reader(void *unused) {
    struct timespec deadline = in_ms(CLOCK_REALTIME, 5);
    CHECK(pthread_rwlock_trywrlock(lock) == EBUSY);
    CHECK(pthread_rwlock_timedwrlock(lock, &deadline) == ETIMEDOUT);
    OK(pthread_rwlock_tryrdlock(lock));
    OK(pthread_rwlock_rdlock(lock));
    OK(pthread_rwlock_unlock(lock));
    OK(pthread_rwlock_unlock(lock));
    return unused;
}

static void *beside_writer(void *unused) {
    struct timespec deadline = in_ms(CLOCK_MONOTONIC, 5);
    CHECK(pthread_rwlock_tryrdlock(lock) == EBUSY);
    CHECK(pthread_rwlock_clockrdlock(lock, CLOCK_MONOTONIC, &deadline) == ETIMEDOUT);
    return unused;
}

static void exercise(pthread_rwlock_t *place) {
    lock = place;
    pair = persistent((PAGE + 1) * sizeof *pair);
    OK(pthread_rwlock_init(lock, NULL));
    in_threads(4, work);
    CHECK(pair[0] == 4000);
    OK(pthread_rwlock_rdlock(lock));
    in_threads(1, beside_reader);
    OK(pthread_rwlock_unlock(lock));
    OK(pthread_rwlock_wrlock(lock));
    CHECK(pthread_rwlock_wrlock(lock) == EDEADLK && pthread_rwlock_rdlock(lock) == EDEADLK);
    in_threads(1, beside_writer);
    OK(pthread_rwlock_unlock(lock));
    OK(pthread_rwlock_destroy(lock));
}

int main(void) {
    static pthread_rwlock_t in_global;
    exercise(&in_global);
    exercise(persistent(sizeof in_global));
}
