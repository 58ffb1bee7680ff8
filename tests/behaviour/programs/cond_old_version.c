/* A binary may bind the condition variable functions of before glibc 2.3.2. */
#include "check.h"

__asm__(".symver pthread_cond_init, pthread_cond_init@GLIBC_2.2.5");
__asm__(".symver pthread_cond_wait, pthread_cond_wait@GLIBC_2.2.5");
__asm__(".symver pthread_cond_timedwait, pthread_cond_timedwait@GLIBC_2.2.5");
__asm__(".symver pthread_cond_signal, pthread_cond_signal@GLIBC_2.2.5");
__asm__(".symver pthread_cond_broadcast, pthread_cond_broadcast@GLIBC_2.2.5");
__asm__(".symver pthread_cond_destroy, pthread_cond_destroy@GLIBC_2.2.5");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t cond;
static long *turn;

static void *play(void *index) {
    OK(pthread_mutex_lock(&lock));
    for (int i = 0; i < 500; i++) {
        while (*turn % 2 != (intptr_t)index) OK(pthread_cond_wait(&cond, &lock));
        ++*turn;
        OK(index ? pthread_cond_signal(&cond) : pthread_cond_broadcast(&cond));
    }
    OK(pthread_mutex_unlock(&lock));
    return NULL;
}

int main(void) {
    turn = persistent(sizeof *turn);
    OK(pthread_cond_init(&cond, NULL));
    in_threads(2, play);
    CHECK(*turn == 1000);
    struct timespec deadline = in_ms(CLOCK_REALTIME, 5);
    OK(pthread_mutex_lock(&lock));
    CHECK(pthread_cond_timedwait(&cond, &lock, &deadline) == ETIMEDOUT);
    OK(pthread_mutex_unlock(&lock));
    OK(pthread_cond_destroy(&cond));
}
