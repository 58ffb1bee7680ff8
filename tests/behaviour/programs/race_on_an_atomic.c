/* Two threads each add one to a persistent atomic: equal bytes, and a lost update if not stopped. */
#include "check.h"

static void *add(void *counter) {
    await(1);
    __atomic_add_fetch((long *)counter, 1, __ATOMIC_SEQ_CST);
    __atomic_add_fetch(&current_step, 1, __ATOMIC_SEQ_CST);
    await(3);
    return NULL;
}

int main(void) {
    long *counter = persistent(sizeof *counter);
    pthread_t first = start(add, counter), second = start(add, counter);
    reach(1);
    join(first), join(second);
    CHECK(*counter == 2);
}
