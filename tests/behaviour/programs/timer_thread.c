/* A thread that libc starts by itself, for a timer, shares persistent data like any other. */
#include "check.h"

static sem_t done;

static void ring(union sigval value) {
    ++*(int *)value.sival_ptr;
    OK(sem_post(&done));
}

int main(void) {
    int *value = persistent(sizeof *value);
    *value = 41;
    OK(sem_init(&done, 0, 0));
    struct sigevent event = {
        .sigev_notify = SIGEV_THREAD, .sigev_notify_function = ring, .sigev_value.sival_ptr = value};
    timer_t timer;
    OK(timer_create(CLOCK_MONOTONIC, &event, &timer));
    OK(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000000}, NULL));
    OK(sem_wait(&done));
    CHECK(*value == 42);
}
