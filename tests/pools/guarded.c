/* Guarded pools, with the best guarantee there is: on page tables, on keys, and in the engine. */
#include "cases.h"
#include "reach.h"

#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <threads.h>

enum { MANY = 40, MIB = 1 << 20 };

static int guarding = PMO_GUARDED;

static int per_thread(void) { return guarding == PMO_GUARDED; }

/* The kernel sees only the rights that are in force, with no fault that could mend them. */
static int kernel_can_write(void *address) { return syscall(SYS_getrandom, address, 8, 0) == 8; }

static pmo_pool *create_guarded(const char *name) {
  struct pmo_options options = {.struct_size = sizeof options, .mode = 0600, .flags = guarding};
  pmo_pool *pool = pmo_create_with(name, &options);
  if (!pool && errno == ENOTSUP && per_thread()) {
    CHECK(strstr(nvthreads_errmsg(), "add PMO_PROCESS_WIDE") && !getenv("NEEDS_PER_THREAD"));
    guarding |= PMO_PROCESS_WIDE;
    return create_guarded(name);
  }
  CHECK(pool);
  return pool;
}

static pmo_pool *pools[MANY];
static char *roots[MANY];

static void make(int count) {
  for (int i = 0; i < count; i++) {
    char name[16];
    snprintf(name, sizeof name, "pool %d", i);
    pools[i] = create_guarded(name);
    CHECK(roots[i] = pmo_direct(pmo_root(pools[i], 4096)));
  }
}

static void make_and_catch(int count) {
  make(count);
  CHECK(signal(SIGSEGV, on_fault) == SIG_DFL);
}

static void guarded_rights(void) {
  pmo_oid root = stored("plain", 0600, 7);
  make_and_catch(1);
  const int steps[] = {PMO_NONE, PMO_READ, PMO_WRITE, PMO_READ, PMO_WRITE, PMO_WRITE, PMO_NONE};
  for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
    OK(pmo_setperm(pools[0], steps[i]));
    CHECK(reach(roots[0]) == steps[i]);
  }
  FAILS(pmo_setperm(pools[0], 64), EINVAL, "neither");
  FAILS(pmo_setperm(NULL, PMO_READ), EBADF, "null");
  FAILS(pmo_attach("pool 0", PMO_WRITE, NULL), EBUSY, "attached guarded");
  CHECK(open_pool("pool 0", PMO_WRITE | guarding) == pools[0] && reach(roots[0]) == PMO_NONE);
  FAILS(pmo_attach("plain", PMO_READ | PMO_PROCESS_WIDE, NULL), EINVAL, "needs PMO_GUARDED");

  pmo_pool *plain = open_pool("plain", PMO_READ);
  FAILS(pmo_setperm(plain, PMO_NONE), EINVAL, "not attached as a guarded");
  FAILS(pmo_attach("plain", PMO_READ | guarding, NULL), EBUSY, "unguarded");
  for (int again = 0; again < 2; again++) {
    OK(pmo_detach(plain));
    CHECK(pmo_attach_oid(root, PMO_READ | guarding, NULL) == plain && pmo_root(plain, 0) == root);
    FAILS(pmo_setperm(plain, PMO_WRITE), EACCES, "reading only");
    CHECK(reach(pmo_direct(root)) == PMO_NONE);
    OK(pmo_setperm(plain, PMO_READ));
    CHECK(reach(pmo_direct(root)) == PMO_READ && WORD(root) == 7);
  }
}

static void guarded_growth(void) {
  make_and_catch(1);
  pmo_pool *pool = pools[0];
  pmo_oid objects[6];
  int ends[2];
  OK(pipe(ends));
  for (uint64_t i = 0; i < 6; i++) {
    size_t size = (size_t)10000 << 2 * i;
    /* It grows while it is closed and while it is open. */
    OK(pmo_setperm(pool, i % 2 ? PMO_WRITE : PMO_NONE));
    CHECK(objects[i] = pmo_alloc(pool, size));
    char *last = pmo_direct(objects[i] + size - 8);
    CHECK(reach(last) == (i % 2 ? PMO_WRITE : PMO_NONE));
    OK(pmo_setperm(pool, PMO_WRITE));
    CHECK(write(ends[1], &i, 8) == 8 && read(ends[0], last, 8) == 8);
    WORD(objects[i]) = i + 1;
    OK(pmo_setperm(pool, PMO_NONE));
    CHECK(write(ends[1], last, 8) == -1 && errno == EFAULT);
    OK(pmo_psync(pool));
    CHECK(reach(last) == PMO_NONE && reach(roots[0]) == PMO_NONE);
  }
  FAILS(pmo_free(objects[5]), EACCES, "not opened it for writing");
  FAILS(pmo_realloc(objects[5], 8), EACCES, "not opened it for writing");

  OK(pmo_tx_begin());
  FAILS(pmo_tx_add(objects[0], 8), EACCES, "not opened it for writing");
  OK(pmo_setperm(pool, PMO_WRITE));
  set(objects[0], 99);
  OK(pmo_setperm(pool, PMO_NONE));
  OK(pmo_tx_abort());

  OK(pmo_setperm(pool, PMO_WRITE));
  OK(pmo_free(objects[4]));
  OK(pmo_psync(pool));
  CHECK(pmo_alloc(pool, 10000 << 8) == objects[4] && WORD(objects[4]) == 0);
  WORD(objects[4]) = 5;
  OK(pmo_psync(pool));
  OK(pmo_setperm(pool, PMO_NONE));
  CHECK(reach(pmo_direct(objects[4] + MIB)) == PMO_NONE);

  OK(pmo_detach(pool));
  CHECK(open_pool("pool 0", PMO_WRITE | guarding) == pool);
  for (uint64_t i = 0; i < 6; i++) CHECK(reach(pmo_direct(objects[i])) == PMO_NONE);
  OK(pmo_setperm(pool, PMO_READ));
  for (uint64_t i = 0; i < 6; i++) CHECK(WORD(objects[i]) == i + 1);
  CHECK(WORD(objects[5] + (10000 << 10) - 8) == 5);
}

static pthread_barrier_t barrier;

static int rights_of(intptr_t thread, int pool) {
  while (thread--) pool /= 3;
  return pool % 3;
}

static void *take_part(void *argument) {
  pthread_barrier_wait(&barrier);
  for (int i = 0; i < MANY; i++) OK(pmo_setperm(pools[i], rights_of((intptr_t)argument, i)));
  pthread_barrier_wait(&barrier);
  for (int i = 0; i < MANY; i++) {
    int most = PMO_NONE;
    for (int other = 0; other < 4; other++)
      if (rights_of(other, i) > most) most = rights_of(other, i);
    CHECK(reach(roots[i]) == (per_thread() ? rights_of((intptr_t)argument, i) : most));
  }
  pthread_barrier_wait(&barrier);
  return NULL;
}

static void *look(void *address) { pthread_exit((void *)(intptr_t)reach(address)); }
static int look_c11(void *address) { return reach(address); }

/* The threads are older than the pools. */
static void guarded_threads(void) {
  pthread_t threads[4];
  OK(pthread_barrier_init(&barrier, NULL, 5));
  for (intptr_t i = 0; i < 4; i++) OK(pthread_create(&threads[i], NULL, take_part, (void *)i));
  make_and_catch(MANY);
  for (int step = 0; step < 3; step++) pthread_barrier_wait(&barrier);
  for (int i = 0; i < 4; i++) OK(pthread_join(threads[i], NULL));
  for (int i = 0; i < MANY; i++) CHECK(reach(roots[i]) == PMO_NONE);

  void *found;
  int found_c11, inherited = per_thread() ? PMO_NONE : PMO_WRITE;
  thrd_t c11;
  OK(pmo_setperm(pools[0], PMO_WRITE));
  OK(pthread_create(&threads[0], NULL, look, roots[0]) || pthread_join(threads[0], &found));
  OK(thrd_create(&c11, look_c11, roots[0]) || thrd_join(c11, &found_c11));
  CHECK((intptr_t)found == inherited && found_c11 == inherited && reach(roots[0]) == PMO_WRITE);
}

static sigjmp_buf outside;
static volatile int jumping, handled;

static void as_set(void) {
  CHECK(kernel_can_write(roots[0]) && !kernel_can_write(roots[1]));
  CHECK(reach(roots[2]) == PMO_NONE && kernel_can_write(roots[0]) && reach(roots[1]) == PMO_READ);
}

static void on_signal(int signal) {
  as_set();
  handled++;
  if (signal == SIGUSR1) raise(SIGUSR2);
  if (jumping) siglongjmp(outside, 1);
  as_set();
}

/* One handler is older than the pools, and one is newer. */
static void guarded_signals(void) {
  struct sigaction action = {.sa_handler = on_signal}, old;
  OK(sigaction(SIGUSR1, &action, NULL));
  make_and_catch(3);
  sigaddset(&action.sa_mask, SIGINT);
  OK(sigaction(SIGUSR2, &action, NULL));
  OK(sigaction(SIGUSR2, NULL, &old));
  CHECK(old.sa_handler == on_signal && !(old.sa_flags & SA_SIGINFO));
  CHECK(sigismember(&old.sa_mask, SIGINT) && signal(SIGSEGV, on_fault) == on_fault);
  OK(pmo_setperm(pools[0], PMO_WRITE) || pmo_setperm(pools[1], PMO_READ));
  for (jumping = 0; jumping < 2; jumping++) {
    if (sigsetjmp(outside, 1) == 0) raise(SIGUSR1);
    as_set();
  }
  CHECK(handled == 4);
}

/* Prints the report that is due, and dies of the violation. */
static void guarded_report(void) {
  make(1);
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  printf("thread %ld \"guarded\" may not read domain 1 (pool \"pool 0\") at %p\n",
         syscall(SYS_gettid), roots[0] + 5);
  fflush(stdout);
  exit(*(volatile char *)(roots[0] + 5));
}

/* Prints the guarantee, and the system calls of 1,000 openings and closings among 8 pools and
 * among 40, counted by a tracer between calls of getppid. */
static void guarded_calls(void) {
  pid_t child = fork();
  if (child == 0) {
    make(MANY);
    printf("%s", per_thread() ? "per-thread" : "process-wide");
    fflush(stdout);
    OK(ptrace(PTRACE_TRACEME, 0, 0, 0) || raise(SIGSTOP));
    for (int among = 8; among <= MANY; among += MANY - 8) {
      for (int i = -among; i < 1000; i++) {
        int pool = (i + among) % among;
        if (i == 0) getppid();
        OK(pmo_setperm(pools[pool], PMO_WRITE));
        roots[pool][0]++;
        OK(pmo_setperm(pools[pool], PMO_NONE));
      }
      getppid();
    }
    _exit(0);
  }
  int status, stops = 0, marks = 0;
  while (waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
    CHECK(WSTOPSIG(status) == SIGTRAP || WSTOPSIG(status) == SIGSTOP);
    /* Each call stops twice. Word 15 of the registers is its number. */
    if (ptrace(PTRACE_PEEKUSER, child, 15 * sizeof(long), 0) != SYS_getppid) stops++;
    else if (++marks % 4 == 2) stops = 0;
    else if (marks % 4 == 3) printf(" %d", stops / 2);
    OK(ptrace(PTRACE_SYSCALL, child, 0, 0));
  }
  CHECK(status == 0 && puts("") >= 0);
}

CASES(CASE(guarded_rights), CASE(guarded_growth), CASE(guarded_threads), CASE(guarded_signals),
      CASE(guarded_report), CASE(guarded_calls))
