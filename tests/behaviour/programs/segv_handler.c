/* The program's own SIGSEGV handler gets its own faults and no others, also on a full stack. */
#include "check.h"
#include <setjmp.h>

static char *guarded, *stored;
static volatile int faults;
static sigjmp_buf escape;

static void handle(int number, siginfo_t *info, void *context) {
    (void)number, (void)context;
    faults++;
    if (info->si_addr != guarded) siglongjmp(escape, 1);
    OK(mprotect(guarded, PAGE, PROT_READ | PROT_WRITE));
}

static int overflow(volatile char *outer) {
    volatile char frame[512] = {*outer};
    return faults < 100 ? overflow(frame) + frame[0] : 0;
}

static void *work(void *nowhere) {
    static char spare[1 << 16];
    OK(sigaltstack(&(stack_t){.ss_sp = spare, .ss_size = sizeof spare}, NULL));
    *(volatile char *)guarded = 1;
    if (!sigsetjmp(escape, 1)) *(volatile char *)nowhere = 1;
    if (!sigsetjmp(escape, 1)) overflow(guarded);
    memset(stored, 1, 8 * PAGE);
    return NULL;
}

int main(void) {
    guarded = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    OK(sigaction(SIGSEGV, &action, NULL));
    stored = persistent(8 * PAGE);
    in_threads(1, work);
    CHECK(faults == 3 && *guarded == 1 && stored[7 * PAGE] == 1);
}
