/* A signal handler may post a semaphore, whatever the thread that it interrupts is doing. */
#include "check.h"

static sem_t posted;

static void post(int number) {
    (void)number;
    sem_post(&posted);
}

int main(void) {
    struct committer committer;
    OK(sem_init(&posted, 0, 0));
    signal(SIGUSR1, post);
    start_committer(&committer);
    for (int i = 0; i < 1000; i++) {
        OK(pthread_kill(committer.thread, SIGUSR1));
        OK(sem_wait(&posted));
    }
    stop_committer(&committer);
}
