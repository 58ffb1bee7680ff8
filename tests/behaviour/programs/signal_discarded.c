/* Ignoring a signal discards it where it is pending, for the program and for any thread. */
#include "check.h"

static void *hold(void *unused) {
    OK(raise(SIGUSR1));
    reach(1), await(2);
    mask_signal(SIG_UNBLOCK, SIGUSR1);
    return unused;
}

int main(void) {
    mask_signal(SIG_BLOCK, SIGUSR1);
    pthread_t thread = start(hold, NULL);
    await(1);
    OK(raise(SIGUSR1) || kill(getpid(), SIGUSR1));
    signal(SIGUSR1, SIG_IGN), signal(SIGUSR1, SIG_DFL);
    mask_signal(SIG_UNBLOCK, SIGUSR1);
    reach(2);
    join(thread);
}
