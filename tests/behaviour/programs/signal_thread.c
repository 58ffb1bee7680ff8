/* A signal to a thread runs there, with a handler that was installed after the thread began. */
#include "check.h"

static pthread_t handled_by;
static int value;

static void handle(int number, siginfo_t *info, void *context) {
    (void)context;
    handled_by = pthread_self();
    if (number == SIGUSR2) value = info->si_value.sival_int;
    reach(number == SIGUSR1 ? 1 : 2);
}

static void *idle(void *unused) {
    await(3);
    return unused;
}

int main(void) {
    pthread_t first = start(idle, NULL), second = start(idle, NULL);
    struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO};
    OK(sigaction(SIGUSR1, &action, NULL));
    OK(sigaction(SIGUSR2, &action, NULL));
    OK(pthread_kill(first, 0));
    OK(pthread_kill(first, SIGUSR1));
    await(1);
    CHECK(pthread_equal(handled_by, first));
    OK(pthread_sigqueue(second, SIGUSR2, (union sigval){.sival_int = 42}));
    await(2);
    CHECK(pthread_equal(handled_by, second) && value == 42);
    reach(3);
    join(first), join(second);
}
