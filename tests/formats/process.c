/* A process with no C library, so that its image is small and all its own. It fills a page, asks
 * for a commit, and then exits or, with -DCRASH, is killed. */
#include <sys/syscall.h>

static volatile char page[4096] __attribute__((aligned(4096)));

static long call(long number, long first, long second) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second) : "rcx", "r11", "memory");
    return number;
}

void _start(void) {
    for (unsigned at = 0; at < sizeof page; at++) page[at] = at % 251;
    long failed = call(SYS_prctl, 'N' << 24 | 'V' << 16 | 'T' << 8 | 'C', 0);
#ifdef CRASH
    call(SYS_kill, call(SYS_getpid, 0, 0), 9);
#endif
    call(SYS_exit_group, failed != 0, 0);
}
