/* Where views meet what is outside the threads: reports, core dumps, children, pools and stores. */
#include "secret.h"

#include <nvthreads.h>
#include <sys/resource.h>

static void *peek(void *at) {
  OK(pthread_setname_np(pthread_self(), "spy"));
  printf("thread %d \"spy\" in view %d may not read domain %d at %p", gettid(), view, domain, at);
  fflush(stdout);
  return (void *)(intptr_t)*(volatile char *)at;
}

/* Spells a text that is nowhere in the program, and never whole in a register. */
static void spell(volatile char *to, char first) {
  for (int i = 0; i < 20; i++) to[i] = first + i;
}

static void uncaught(void) {
  with_secret();
  signal(SIGSEGV, SIG_DFL);
  OK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
  ask(hire(view = smv_create()), peek, secret);
}

static void hide_in_pool(const char *name, int flags) {
  struct pmo_options options = {.struct_size = sizeof options, .mode = 0600, .flags = PMO_GUARDED | flags};
  pmo_pool *pool = pmo_create_with(name, &options);
  CHECK(pool && pmo_setperm(pool, PMO_WRITE) == 0);
  spell(pmo_direct(pmo_root(pool, 20)), 'a');
}

static void *hide_on_stack(void *first) { return spell((char *)mark_stack(NULL) - 8 * PAGE, (intptr_t)first), NULL; }

static void *dump(void *unused) {
  hide_on_stack((void *)'A');
  if (getenv("IN_CHILD")) IN_CHILD(SIGSEGV, raise(SIGSEGV));
  else raise(SIGSEGV);
  return unused;
}

/* Dumps core, with "abc..." in all that must stay out of it, and "ABC..." on an ordinary stack. */
static void core(void) {
  static _Alignas(PAGE) char advised[PAGE];
  struct rlimit limit;
  OK(getrlimit(RLIMIT_CORE, &limit));
  limit.rlim_cur = limit.rlim_max;
  OK(setrlimit(RLIMIT_CORE, &limit));
  hide_in_pool("older than the views", PMO_PROCESS_WIDE);
  with_secret();
  signal(SIGSEGV, SIG_DFL);
  struct servant *dumper = hire(view_with(domain, R));
  hide_in_pool("newer", 0);
  OK(madvise(advised, PAGE, MADV_DONTDUMP) || smv_private_stacks(0));
  spell((char *)secret, 'a'), spell(advised, 'a'), hide_on_stack((void *)'a');
  ask(hire_plain(NULL), hide_on_stack, (void *)'a');
  ask(dumper, dump, NULL);
}

static void *fork_and_look(void *wiped) {
  CHECK(*(char *)wiped == 1);
  IN_CHILD(0, CHECK(*(char *)wiped == 0));
  return NULL;
}

/* What the program asked of the kernel before there were views still holds. */
static void older_than_the_views(void) {
  char *wiped = mmap(NULL, PAGE, R | W, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  OK(madvise(wiped, PAGE, MADV_WIPEONFORK));
  *wiped = 1;
  pmo_pool *pool = create("early");
  begin(true);
  ask(hire_plain(NULL), fork_and_look, wiped);
  reattach(pool, "early");
}

static void *fork_and_wait(void *ends) {
  char byte;
  if (fork() == 0) close(((int *)ends)[1]), _exit(read(((int *)ends)[0], &byte, 1));
  return NULL;
}

/* A child of another thread does not keep a pool locked. */
static void pool_beside_a_child(void) {
  int ends[2];
  begin(true);
  struct servant *older = hire_plain(NULL);
  pmo_pool *pool = create("pool");
  OK(pipe(ends));
  ask(older, fork_and_wait, ends);
  reattach(pool, "pool");
  CHECK(close(ends[1]) == 0 && wait(NULL) > 0);
}

static void threads_in_a_child(void) {
  begin(true);
  IN_CHILD(0, dismiss(hire_plain(NULL)));
}

static pthread_mutex_t outer_lock = PTHREAD_MUTEX_INITIALIZER, inner_lock = PTHREAD_MUTEX_INITIALIZER;

static void *add_one(void *counter) {
  OK(pthread_mutex_lock(&outer_lock) || pthread_mutex_lock(&inner_lock));
  ++*(long *)counter;
  OK(pthread_mutex_unlock(&inner_lock) || pthread_mutex_unlock(&outer_lock));
  return NULL;
}

/* Nested locks fill the ring several times over before there is a store. */
static void beside_a_store(void) {
  static long sections;
  with_secret();
  for (int i = 0; i < 400000; i++) add_one(&sections);
  long *runs = nvmalloc(1 << 22, "runs");
  CHECK(runs);
  OK(memdom_set_default(domain));
  spell(malloc(20), 'a'), spell((char *)(runs + 1), 'A');
  struct servant *servant = hire(view_with(domain, R));
  ask(servant, add_one, runs + 500000);
  CHECK(rights(servant, secret) == R);
  OK(nvcheckpoint());
  printf("%ld\n", runs[500000]);
}

static void store_too_late(void) {
  begin(true);
  hire_plain(NULL);
  FAILS(nvmalloc(8, "late"), EBUSY, "first thread");
}

CASES(CASE(uncaught), CASE(core), CASE(older_than_the_views), CASE(pool_beside_a_child),
      CASE(threads_in_a_child), CASE(beside_a_store), CASE(store_too_late))
