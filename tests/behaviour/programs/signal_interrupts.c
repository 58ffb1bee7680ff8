/* A handler interrupts a blocked call, which restarts only with SA_RESTART. */
#include "check.h"

static int ends[2];

static void handle(int number) { (void)number; }

static void *receive(void *restarts) {
    char *byte = persistent(1);
    ssize_t result = read(ends[0], byte, 1);
    CHECK(restarts ? result == 1 && *byte == 'x' : result == -1 && errno == EINTR);
    return NULL;
}

int main(void) {
    OK(pipe(ends));
    struct sigaction action = {.sa_handler = handle};
    OK(sigaction(SIGUSR1, &action, NULL));
    pthread_t thread = start(receive, NULL);
    for (; pthread_tryjoin_np(thread, NULL) == EBUSY; usleep(1000)) pthread_kill(thread, SIGUSR1);

    action.sa_flags = SA_RESTART;
    OK(sigaction(SIGUSR1, &action, NULL));
    thread = start(receive, &action);
    for (int i = 0; i < 20; i++, usleep(1000)) OK(pthread_kill(thread, SIGUSR1));
    CHECK(write(ends[1], "x", 1) == 1);
    join(thread);
}
