/* Timers belong to the process: they outlive the thread that set them, and others can change them. */
#include "check.h"
#include <sys/time.h>

static timer_t timer;

static void ring(int number) { reach(number == SIGALRM ? 1 : 2); }

static void *set(void *unused) {
    alarm(1000);
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    OK(timer_create(CLOCK_MONOTONIC, &event, &timer));
    return unused;
}

static void *shorten(void *unused) {
    OK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 30000}, NULL));
    return unused;
}

int main(void) {
    signal(SIGALRM, ring);
    signal(SIGUSR1, ring);
    in_threads(1, set);
    CHECK(alarm(0) > 800);
    in_threads(1, shorten);
    await(1);
    OK(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000000}, NULL));
    await(2);
    OK(timer_delete(timer));
}
