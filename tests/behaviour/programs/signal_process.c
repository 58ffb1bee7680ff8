/* A signal to the process goes to a thread that does not block it, or waits for one. */
#include "check.h"

static pthread_t handled_by;

static void handle(int number) {
    (void)number;
    handled_by = pthread_self();
    reach(2);
}

static void *receive(void *unused) {
    mask_signal(SIG_UNBLOCK, SIGUSR1);
    __sync_bool_compare_and_swap(&current_step, 0, 1);
    await(2);
    CHECK(pthread_equal(handled_by, pthread_self()));
    return unused;
}

int main(void) {
    signal(SIGUSR1, handle);
    mask_signal(SIG_BLOCK, SIGUSR1);
    pthread_t receiver = start(receive, NULL);
    await(1);
    OK(kill(getpid(), SIGUSR1));
    join(receiver);

    reach(0);
    OK(kill(getpid(), SIGUSR1));
    usleep(10000);
    CHECK(current_step == 0);
    in_threads(1, receive);
}
