/* Semaphores pass persistent data on, wherever they live, and count as they should. */
#include "check.h"

static sem_t *turns[2];
static long *counter;

static void *play(void *index) {
    for (int i = 0; i < 500; i++) {
        OK(sem_wait(turns[(intptr_t)index]));
        CHECK((*counter)++ % 2 == (intptr_t)index);
        OK(sem_post(turns[!index]));
    }
    return NULL;
}

static void exercise(sem_t *first, sem_t *second) {
    turns[0] = first, turns[1] = second;
    in_threads(2, play);
    int value;
    CHECK(sem_getvalue(first, &value) == 0 && value == 1);
    CHECK(sem_trywait(second) == -1 && errno == EAGAIN);
    struct timespec deadline = in_ms(CLOCK_REALTIME, 5);
    CHECK(sem_timedwait(second, &deadline) == -1 && errno == ETIMEDOUT);
    deadline = in_ms(CLOCK_MONOTONIC, 5);
    CHECK(sem_clockwait(second, CLOCK_MONOTONIC, &deadline) == -1 && errno == ETIMEDOUT);
}

int main(void) {
    static sem_t in_global;
    sem_t *stored = persistent(sizeof *stored);
    counter = persistent(sizeof *counter);
    OK(sem_init(&in_global, 0, 1));
    OK(sem_init(stored, 0, 0));
    exercise(&in_global, stored);

    char name[64];
    snprintf(name, sizeof name, "/nvthreads-test-%d-%ld", getpid(), in_ms(CLOCK_REALTIME, 0).tv_nsec);
    sem_t *named = sem_open(name, O_CREAT | O_EXCL, 0600, 1);
    CHECK(named != SEM_FAILED);
    OK(sem_unlink(name));
    exercise(named, stored);
    CHECK(*counter == 2000);
}
