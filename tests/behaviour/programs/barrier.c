/* After a barrier each thread sees the others' bytes, though they share a word with its own. */
#include "check.h"

enum { THREADS = 4, ROUNDS = 200 };
static pthread_barrier_t *barrier;
static unsigned char *bytes;
static int serials;

static void meet(void) {
    int result = pthread_barrier_wait(barrier);
    if (result == PTHREAD_BARRIER_SERIAL_THREAD) __atomic_add_fetch(&serials, 1, __ATOMIC_RELAXED);
    else OK(result);
}

static void *work(void *index) {
    for (int round = 1; round <= ROUNDS; round++) {
        for (int i = (intptr_t)index; i < 2 * PAGE; i += THREADS) bytes[i] = round;
        meet();
        for (int i = 0; i < 2 * PAGE; i++) CHECK(bytes[i] == round);
        meet();
    }
    return NULL;
}

int main(void) {
    static pthread_barrier_t in_global;
    pthread_barrier_t *places[] = {&in_global, persistent(sizeof in_global)};
    bytes = persistent(2 * PAGE);
    for (int i = 0; i < 2; i++) {
        barrier = places[i];
        CHECK(pthread_barrier_init(barrier, NULL, 0) == EINVAL);
        OK(pthread_barrier_init(barrier, NULL, THREADS));
        in_threads(THREADS, work);
        OK(pthread_barrier_destroy(barrier));
    }
    CHECK(serials == 4 * ROUNDS);
}
