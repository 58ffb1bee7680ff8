/* Two threads each store once to one persistent word, under different locks. The engine must stop this. */
#include "check.h"

static volatile long *word;

static void *write_own(void *index) {
    pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    OK(pthread_mutex_lock(&own));
    *word = 1 + (intptr_t)index;
    __atomic_add_fetch(&current_step, 1, __ATOMIC_SEQ_CST);
    await(2);
    OK(pthread_mutex_unlock(&own));
    return NULL;
}

int main(void) {
    word = (long *)persistent(PAGE) + 1;
    printf("%p\n", (void *)word);
    fflush(stdout);
    in_threads(2, write_own);
}
