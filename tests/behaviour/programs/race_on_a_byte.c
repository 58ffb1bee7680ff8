/* Two threads write one persistent byte with no lock. The engine must stop this. */
#include "check.h"

static volatile char *byte;
static int arrived;

static void *write_own(void *index) {
    __atomic_add_fetch(&arrived, 1, __ATOMIC_SEQ_CST);
    await(1);
    *byte = 1 + (intptr_t)index;
    __atomic_add_fetch(&current_step, 1, __ATOMIC_SEQ_CST);
    await(3);
    return NULL;
}

int main(void) {
    byte = persistent(1);
    printf("%p\n", (void *)byte);
    fflush(stdout);
    pthread_t first = start(write_own, NULL), second = start(write_own, (void *)1);
    while (__atomic_load_n(&arrived, __ATOMIC_SEQ_CST) < 2) usleep(100);
    reach(1);
    join(first), join(second);
}
