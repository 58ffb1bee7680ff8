/* A coroutine makes system calls at many depths of a stack from malloc. */
#include "check.h"

#include <ucontext.h>

enum { STACK = 1 << 20 };

static void descend(int depth) {
    volatile char frame[1000] = {0};
    CHECK(getppid() > frame[0]);
    if (depth > 0) descend(depth - 1);
    frame[0]++;
}

int main(void) {
    ucontext_t caller, coroutine;
    OK(getcontext(&coroutine));
    coroutine.uc_stack = (stack_t){.ss_sp = malloc(STACK), .ss_size = STACK};
    coroutine.uc_link = &caller;
    makecontext(&coroutine, (void (*)(void))descend, 1, 500);
    OK(swapcontext(&caller, &coroutine));
}
