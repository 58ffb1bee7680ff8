/* Trying an access and surviving it, in this thread or in a servant that runs in some view. */
#include "../pools/cases.h"

#include <fcntl.h>
#include <semaphore.h>
#include <setjmp.h>
#include <stdint.h>
#include <sys/mman.h>

enum { R = 1, W = 2, X = 4, A = 8, PAGE = 4096, RETURN = 0xc3 };

static __thread sigjmp_buf escape;
static __thread void *volatile expected;

static inline void on_fault(int number, siginfo_t *info, void *context) {
  (void)number, (void)context;
  CHECK(expected && info->si_addr == expected);
  siglongjmp(escape, 1);
}

static inline void catch_faults(void) {
  struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
  OK(sigaction(SIGSEGV, &action, NULL));
}

/* Tries R, W or X on a byte, which is to hold RETURN. */
static inline int can(int access, void *at) {
  expected = at;
  if (sigsetjmp(escape, 1)) return expected = NULL, 0;
  if (access == R) (void)*(volatile char *)at;
  if (access == W) *(volatile unsigned char *)at = RETURN;
  if (access == X) ((void (*)(void))at)();
  return expected = NULL, 1;
}

static inline void *try_data(void *at) { return (void *)(intptr_t)(can(R, at) * R | can(W, at) * W); }
static inline void *try_all(void *at) { return (void *)((intptr_t)try_data(at) | can(X, at) * X); }

struct servant {
  pthread_t thread;
  sem_t asked, answered;
  void *(*job)(void *);
  void *value;
};

static inline void *serve(void *argument) {
  struct servant *self = argument;
  for (;;) {
    while (sem_wait(&self->asked) != 0) CHECK(errno == EINTR);
    if (!self->job) return NULL;
    self->value = self->job(self->value);
    OK(sem_post(&self->answered));
  }
}

/* It lives in a mapping, which is in no domain. */
static inline struct servant *unhired(void) {
  struct servant *self = mmap(NULL, PAGE, R | W, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(self != MAP_FAILED);
  OK(sem_init(&self->asked, 0, 0) || sem_init(&self->answered, 0, 0));
  return self;
}

static inline struct servant *hire_plain(const pthread_attr_t *attributes) {
  struct servant *self = unhired();
  OK(pthread_create(&self->thread, attributes, serve, self));
  return self;
}

static inline void *ask(struct servant *servant, void *(*job)(void *), void *argument) {
  servant->job = job, servant->value = argument;
  OK(sem_post(&servant->asked));
  while (sem_wait(&servant->answered) != 0) CHECK(errno == EINTR);
  return servant->value;
}

static inline void dismiss(struct servant *servant) {
  servant->job = NULL;
  OK(sem_post(&servant->asked) || pthread_join(servant->thread, NULL));
}

/* Which of R and W the servant has at an address. */
static inline int rights(struct servant *servant, void *at) {
  return (int)(intptr_t)ask(servant, try_data, at);
}

/* Jobs for a servant. */
static inline void *hire_child(void *unused) { return (void)unused, hire_plain(NULL); }
static inline void *allocate(void *size) { return malloc((size_t)size); }
static inline void *release(void *block) { return free(block), NULL; }

/* Leaves a mark deep in the caller's stack, and returns its address. */
static inline void *mark_stack(void *unused) {
  volatile char deep[2 * PAGE];
  volatile uintptr_t address = (uintptr_t)deep;
  deep[0] = 'S';
  return (void)unused, (void *)address;
}

static inline void *own_frame(void *unused) {
  volatile uintptr_t address = (uintptr_t)__builtin_frame_address(0);
  return (void)unused, (void *)(address - 2048);
}
