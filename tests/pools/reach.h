/* Trying accesses that may be forbidden. Install on_fault for SIGSEGV first. */
#include <setjmp.h>

static __thread sigjmp_buf *escape;

static void on_fault(int signal) {
  CHECK(signal == SIGSEGV && escape);
  siglongjmp(*escape, 1);
}

/* What the CPU lets this thread do there. */
static int reach(void *address) {
  sigjmp_buf here;
  volatile int rights = PMO_NONE;
  escape = &here;
  if (sigsetjmp(here, 1) == 0) {
    (void)*(volatile char *)address;
    rights = PMO_READ;
    __asm__ volatile("lock orb $0, %0" : "+m"(*(char *)address));
    rights = PMO_WRITE;
  }
  escape = NULL;
  return rights;
}
