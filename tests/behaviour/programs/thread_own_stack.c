/* A thread may run on a stack that the program allocated. */
#include "check.h"

static void *add(void *value) {
    ++*(int *)value;
    return NULL;
}

int main(void) {
    enum { SIZE = 1 << 20 };
    int *value = persistent(sizeof *value);
    void *mapped = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void *stacks[] = {mapped, aligned_alloc(PAGE, SIZE)};
    for (int i = 0; i < 2; i++) {
        pthread_attr_t attributes;
        pthread_t thread;
        OK(pthread_attr_init(&attributes));
        OK(pthread_attr_setstack(&attributes, stacks[i], SIZE));
        OK(pthread_create(&thread, &attributes, add, value));
        join(thread);
    }
    CHECK(*value == 2);
}
