/* Each type of mutex answers as glibc's does, also at an address that held another type. */
#include "check.h"

static void *is_held(void *lock) {
    CHECK(pthread_mutex_trylock(lock) == EBUSY);
    struct timespec deadline = in_ms(CLOCK_REALTIME, 10);
    CHECK(pthread_mutex_timedlock(lock, &deadline) == ETIMEDOUT);
    CHECK(has_passed(CLOCK_REALTIME, deadline));
    return NULL;
}

static void *is_free(void *lock) {
    struct timespec deadline = in_ms(CLOCK_MONOTONIC, 60000);
    OK(pthread_mutex_clocklock(lock, CLOCK_MONOTONIC, &deadline));
    OK(pthread_mutex_unlock(lock));
    OK(pthread_mutex_trylock(lock));
    OK(pthread_mutex_unlock(lock));
    return NULL;
}

static void *cannot_unlock(void *lock) {
    CHECK(pthread_mutex_unlock(lock) == EPERM);
    return NULL;
}

static void exercise(pthread_mutex_t *lock, int type) {
    OK(pthread_mutex_lock(lock));
    if (type == PTHREAD_MUTEX_RECURSIVE) {
        OK(pthread_mutex_lock(lock));
        OK(pthread_mutex_trylock(lock));
        OK(pthread_mutex_unlock(lock));
        OK(pthread_mutex_unlock(lock));
        join(start(cannot_unlock, lock));
    } else if (type == PTHREAD_MUTEX_ERRORCHECK) {
        CHECK(pthread_mutex_lock(lock) == EDEADLK);
        join(start(cannot_unlock, lock));
    } else {
        CHECK(pthread_mutex_trylock(lock) == EBUSY);
    }
    join(start(is_held, lock));
    OK(pthread_mutex_unlock(lock));
    join(start(is_free, lock));
    OK(pthread_mutex_destroy(lock));
}

static void every_type_at(pthread_mutex_t *lock) {
    int types[] = {PTHREAD_MUTEX_RECURSIVE, PTHREAD_MUTEX_NORMAL, PTHREAD_MUTEX_ERRORCHECK,
                   PTHREAD_MUTEX_ADAPTIVE_NP};
    for (int i = 0; i < 8; i++) {
        pthread_mutexattr_t attributes;
        OK(pthread_mutexattr_init(&attributes));
        OK(pthread_mutexattr_settype(&attributes, types[i % 4]));
        if (i >= 4) OK(pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT));
        OK(pthread_mutex_init(lock, &attributes));
        exercise(lock, types[i % 4]);
    }
    *lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    exercise(lock, PTHREAD_MUTEX_RECURSIVE);
    *lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    exercise(lock, PTHREAD_MUTEX_ERRORCHECK);
}

int main(void) {
    static pthread_mutex_t lock;
    every_type_at(&lock);
    every_type_at(persistent(sizeof lock));
}
