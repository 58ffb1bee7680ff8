/* A robust mutex whose owner ended tells the next owner, who may already be waiting. */
#include "check.h"

static void *end_holding(void *lock) {
    OK(pthread_mutex_lock(lock));
    reach(1);
    usleep(20000);
    return NULL;
}

static void exercise(pthread_mutex_t *lock) {
    pthread_mutexattr_t attributes;
    OK(pthread_mutexattr_init(&attributes));
    OK(pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST));
    OK(pthread_mutex_init(lock, &attributes));
    reach(0);
    pthread_t owner = start(end_holding, lock);
    await(1);
    CHECK(pthread_mutex_lock(lock) == EOWNERDEAD);
    OK(pthread_mutex_consistent(lock));
    OK(pthread_mutex_unlock(lock));
    join(owner);

    join(start(end_holding, lock));
    CHECK(pthread_mutex_trylock(lock) == EOWNERDEAD);
    OK(pthread_mutex_unlock(lock));
    CHECK(pthread_mutex_lock(lock) == ENOTRECOVERABLE);
}

int main(void) {
    static pthread_mutex_t lock;
    exercise(&lock);
    exercise(persistent(sizeof lock));
}
