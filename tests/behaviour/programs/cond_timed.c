/* A timed wait ends by its own clock, no earlier, and with the mutex held. */
#include "check.h"

static void exercise(pthread_cond_t *cond) {
    pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    clockid_t clocks[] = {CLOCK_MONOTONIC, CLOCK_REALTIME};
    for (int i = 0; i < 2; i++) {
        pthread_condattr_t attributes;
        OK(pthread_condattr_init(&attributes));
        OK(pthread_condattr_setclock(&attributes, clocks[i]));
        OK(pthread_cond_init(cond, &attributes));
        OK(pthread_mutex_lock(&lock));
        struct timespec deadline = in_ms(clocks[i], 20);
        CHECK(pthread_cond_timedwait(cond, &lock, &deadline) == ETIMEDOUT);
        CHECK(has_passed(clocks[i], deadline));
        deadline = in_ms(clocks[1 - i], 20);
        CHECK(pthread_cond_clockwait(cond, &lock, clocks[1 - i], &deadline) == ETIMEDOUT);
        CHECK(has_passed(clocks[1 - i], deadline));
        deadline.tv_nsec = -1;
        CHECK(pthread_cond_timedwait(cond, &lock, &deadline) == EINVAL);
        OK(pthread_mutex_unlock(&lock));
        CHECK(pthread_cond_wait(cond, &lock) == EPERM);
        OK(pthread_cond_destroy(cond));
    }
}

int main(void) {
    static pthread_cond_t cond;
    exercise(&cond);
    exercise(persistent(sizeof cond));
}
