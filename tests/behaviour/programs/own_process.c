/* Calls that name the program, or concern all of it, reach it from any thread. */
#include "check.h"
#include <sys/prctl.h>
#include <sys/uio.h>

static void note(int number) { (void)number, reach(1); }

static void *act(void *unused) {
    char *stored = persistent(8), fresh[] = "fresh";
    struct iovec near = {fresh, sizeof fresh}, far = {stored, sizeof fresh};
    ssize_t moved = process_vm_writev(getpid(), &near, 1, &far, 1, 0);
    /* A container may forbid it. */
    CHECK(moved == -1 ? errno == EPERM || errno == ENOSYS : strcmp(stored, fresh) == 0);
    OK(kill(gettid(), SIGUSR1));
    await(1);
    OK(prctl(PR_SET_DUMPABLE, 0));
    return unused;
}

int main(void) {
    signal(SIGUSR1, note);
    in_threads(1, act);
    OK(prctl(PR_GET_DUMPABLE));
    CHECK(sigaltstack(&(stack_t){.ss_flags = 64, .ss_size = 1 << 20}, NULL) == -1 && errno == EINVAL);
}
