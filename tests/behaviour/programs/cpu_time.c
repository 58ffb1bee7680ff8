/* The processor time of the process includes that of its threads. */
#include "check.h"
#include <sys/resource.h>

static void *burn(void *unused) {
    struct timespec deadline = in_ms(CLOCK_THREAD_CPUTIME_ID, 60);
    while (!has_passed(CLOCK_THREAD_CPUTIME_ID, deadline)) {}
    return unused;
}

int main(void) {
    clock_t before = clock();
    in_threads(1, burn);
    CHECK(clock() - before >= CLOCKS_PER_SEC / 20);
    struct rusage usage;
    OK(getrusage(RUSAGE_SELF, &usage));
    long seconds = usage.ru_utime.tv_sec + usage.ru_stime.tv_sec;
    CHECK(seconds > 0 || usage.ru_utime.tv_usec + usage.ru_stime.tv_usec >= 50000);
}
