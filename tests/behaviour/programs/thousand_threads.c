/* A thousand threads live at once. */
#include "check.h"

static pthread_barrier_t barrier;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long *sum;

static void *add(void *index) {
    OK(pthread_mutex_lock(&lock));
    *sum += (intptr_t)index;
    OK(pthread_mutex_unlock(&lock));
    pthread_barrier_wait(&barrier);
    CHECK(*sum == 999 * 1000 / 2);
    return NULL;
}

int main(void) {
    sum = persistent(sizeof *sum);
    OK(pthread_barrier_init(&barrier, NULL, 1000));
    in_threads(1000, add);
}
