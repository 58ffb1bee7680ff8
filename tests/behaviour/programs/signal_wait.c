/* A thread of its own takes the process's signals, by sigwait and by signalfd. */
#include "check.h"
#include <sys/signalfd.h>

static sigset_t set;

static void *receive(void *unused) {
    int number;
    CHECK(sigwait(&set, &number) == 0 && number == SIGTERM);
    int descriptor = signalfd(-1, &set, 0);
    reach(1);
    struct signalfd_siginfo info;
    CHECK(read(descriptor, &info, sizeof info) == sizeof info && info.ssi_signo == SIGHUP);
    return unused;
}

int main(void) {
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGHUP);
    OK(pthread_sigmask(SIG_BLOCK, &set, NULL));
    pthread_t receiver = start(receive, NULL);
    OK(kill(getpid(), SIGTERM));
    await(1);
    OK(kill(getpid(), SIGHUP));
    join(receiver);
}
