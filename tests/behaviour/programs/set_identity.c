/* glibc has every thread change its identity by a signal, here while they change protections. */
#include "check.h"

static void *protect(void *unused) {
    char *page = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int turn = 0; __atomic_load_n(&current_step, __ATOMIC_SEQ_CST) == 0; turn++)
        OK(mprotect(page, PAGE, turn % 2 ? PROT_READ : PROT_NONE));
    return unused;
}

int main(void) {
    pthread_t first = start(protect, NULL), second = start(protect, NULL);
    for (int i = 0; i < 100; i++) OK(seteuid(geteuid()));
    reach(1);
    join(first), join(second);
    /* As a server that root starts. Any other user stays who it is. */
    OK(setuid(geteuid() ? geteuid() : 65534));
    join(start(protect, NULL));
}
