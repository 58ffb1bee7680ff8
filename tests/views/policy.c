/* Domains, views and privileges. */
#include "secret.h"

static void *try_allocating(void *unused) {
  void *block = memdom_alloc(domain, 100);
  if (block) OK(memdom_free(block));
  else CHECK(errno == EACCES);
  return (void)unused, (void *)(intptr_t)(block ? A : 0);
}

static int all_rights(struct servant *servant) {
  return (intptr_t)ask(servant, try_all, secret) | (intptr_t)ask(servant, try_allocating, NULL);
}

/* Each of the sixteen sets, for a thread that starts with it and for one that is older than the domain. */
static void privileges(void) {
  begin(true);
  int old_view = smv_create();
  struct servant *old = hire(old_view);
  domain = new_domain();
  secret = block_in(domain, 100);
  for (int set = 0; set < 16; set++) {
    struct servant *young = hire(view_with(domain, set));
    CHECK(memdom_priv_grant(domain, old_view, set) == set);
    CHECK(all_rights(young) == set && all_rights(old) == set);
    CHECK(memdom_priv_revoke(domain, old_view, W | X) == (set & (R | A)));
    CHECK(all_rights(old) == (set & (R | A)) && smv_revoke(old_view, domain) == 0);
    dismiss(young);
  }
  CHECK(try_all(secret) == (void *)(R | W | X) && all_rights(hire_plain(NULL)) == 0);
}

static void *write_text(void *at) { return strcpy(at, getenv("HOME") ? "write only" : "write only, too"); }

static void write_only(void) {
  with_secret();
  struct servant *writer = hire(view_with(domain, W));
  unsigned char *across = block_in(domain, 3 * PAGE) + PAGE - 4;
  ask(writer, write_text, across);
  CHECK(strncmp((char *)across, "write only", 10) == 0 && rights(writer, across) == W);
}

static int revoked, stopped, running;

/* Reads for as long as that works. It must not work once the call has returned. */
static void *read_on(void *blocks_signals) {
  sigset_t most;
  sigfillset(&most), sigdelset(&most, SIGSEGV);
  if (blocks_signals) OK(pthread_sigmask(SIG_BLOCK, &most, NULL));
  CHECK(can(R, secret));
  __atomic_add_fetch(&running, 1, __ATOMIC_SEQ_CST);
  expected = secret;
  if (sigsetjmp(escape, 1) == 0)
    for (;;) {
      int late = __atomic_load_n(&revoked, __ATOMIC_SEQ_CST);
      (void)*(volatile char *)secret;
      CHECK(!late);
    }
  __atomic_add_fetch(&stopped, 1, __ATOMIC_SEQ_CST);
  return NULL;
}

static void revocation(void) {
  begin(true);
  for (int round = 0; round < 9; round++) {
    pthread_t threads[3];
    secret = block_in(domain = new_domain(), 8);
    view = view_with(domain, R), revoked = stopped = running = 0;
    for (intptr_t i = 0; i < 3; i++) OK(smvthread_create(view, threads + i, read_on, (void *)i));
    while (__atomic_load_n(&running, __ATOMIC_SEQ_CST) < 3) usleep(100);
    OK(round % 3 == 0 ? memdom_priv_revoke(domain, view, R) : round % 3 == 1 ? smv_kill(view) : memdom_kill(domain));
    __atomic_store_n(&revoked, 1, __ATOMIC_SEQ_CST);
    for (int i = 0; i < 3; i++) OK(pthread_join(threads[i], NULL));
    CHECK(stopped == 3);
  }
}

static int ends[2];
static void *read_pipe(void *to) { return (void *)(intptr_t)(read(ends[0], to, 1) == 1 ? 0 : errno); }
static void *write_pipe(void *from) { return (void *)(intptr_t)(write(ends[1], from, 1) == 1 ? 0 : errno); }

static void *go_around(void *unused) {
  void *page = (void *)((uintptr_t)secret & -PAGE);
  CHECK(mprotect(page, PAGE, R | W) == -1 && munmap(page, PAGE) == -1);
  CHECK(madvise(page, PAGE, MADV_DONTNEED) == -1 && madvise(page, PAGE, MADV_DODUMP) == -1);
  CHECK(mmap(page, PAGE, R, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED);
  CHECK(nanosleep((struct timespec *)secret, NULL) == -1 && errno == EFAULT);
  return unused;
}

static void system_calls(void) {
  with_secret();
  struct servant *none = hire_plain(NULL), *reader = hire(view = view_with(domain, R));
  OK(pipe(ends));
  CHECK(ask(none, write_pipe, secret) == (void *)EFAULT && ask(reader, write_pipe, secret) == NULL);
  CHECK(ask(reader, read_pipe, secret + 1) == (void *)EFAULT);
  CHECK(memdom_priv_grant(domain, view, W) == (R | W));
  CHECK(ask(reader, read_pipe, secret + 1) == NULL && secret[1] == RETURN);
  ask(none, go_around, NULL);
  CHECK(secret[0] == RETURN && rights(none, secret) == 0);
}

static void *fork_and_read(void *may) {
  IN_CHILD(0, {
    CHECK(can(R, secret) == !!may && !can(W, secret) && (!may || *secret == RETURN));
    FAILS(memdom_create(), EPERM, "forked child");
  });
  CHECK(system("exit 3") == 3 << 8);
  return NULL;
}

static void *start_in(void *other) {
  pthread_t thread;
  FAILS(smvthread_create((intptr_t)other, &thread, serve, NULL), EPERM, "another view");
  return hire(view);
}

static void children(void) {
  with_secret();
  struct servant *parent = hire(view = view_with(domain, R)), *plain = hire_plain(NULL);
  struct servant *child = ask(parent, hire_child, NULL), *grandchild = ask(child, hire_child, NULL);
  struct servant *sibling = ask(parent, start_in, (void *)(intptr_t)view_with(domain, R | W));
  CHECK(rights(child, secret) == R && rights(grandchild, secret) == R && rights(sibling, secret) == R);
  CHECK(rights(ask(plain, hire_child, NULL), secret) == 0);
  ask(parent, fork_and_read, "may"), ask(plain, fork_and_read, NULL);
  IN_CHILD(0, {
    unsigned char *moved = realloc(secret, 5000);
    CHECK(moved && *moved == RETURN);
    free(moved);
  });
  OK(memdom_priv_revoke(domain, view, R));
  CHECK(rights(child, secret) == 0 && rights(grandchild, secret) == 0 && *secret == RETURN);
}

static void *change_policy(void *unused) {
  FAILS(smv_main_init(true), EPERM, "only the thread");
  FAILS(memdom_create(), EPERM, "only the thread");
  FAILS(smv_create(), EPERM, "only the thread");
  FAILS(memdom_kill(domain), EPERM, "only the thread");
  FAILS(smv_kill(view), EPERM, "only the thread");
  FAILS(memdom_priv_grant(domain, view, W), EPERM, "only the thread");
  FAILS(memdom_priv_revoke(domain, view, R), EPERM, "only the thread");
  FAILS(smv_private_stacks(0), EPERM, "only the thread");
  FAILS(memdom_free(secret), EACCES, "may not allocate or free");
  FAILS(memdom_set_default(domain), EACCES, "may not allocate or free");
  free(secret);
  return unused;
}

static void bad_input(void) {
  pthread_t thread;
  FAILS(memdom_create(), EPERM, "smv_main_init");
  FAILS(memdom_alloc(1, 8), EPERM, "smv_main_init");
  with_secret();
  OK(smv_main_init(true));
  FAILS(smv_main_init(false), EBUSY, "other value");
  struct servant *servant = hire(view = view_with(domain, R));
  int dead_domain = new_domain(), dead_view = view_with(domain, R);
  void *dead_block = block_in(dead_domain, 8);
  OK(memdom_kill(dead_domain) || smv_kill(dead_view));
  CHECK(!can(R, dead_block) && new_domain() != dead_domain && smv_create() != dead_view);
  int domains[] = {dead_domain, -1, 9999, domain + (1 << 16), 0}, views[] = {dead_view, -1, 9999, view + (1 << 16), 0};
  for (int i = 0; i < 5; i++) {
    FAILS(memdom_alloc(domains[i], 8), EINVAL, "no domain");
    FAILS(memdom_kill(domains[i]), EINVAL, "no domain");
    FAILS(memdom_priv_grant(domains[i], view, R), EINVAL, "no domain");
    FAILS(memdom_priv_revoke(domain, views[i], R), EINVAL, "no view");
    FAILS(smv_kill(views[i]), EINVAL, "no view");
    FAILS(smvthread_create(views[i], &thread, serve, NULL), EINVAL, "no view");
  }
  FAILS(memdom_set_default(dead_domain), EINVAL, "no domain");
  FAILS(memdom_priv_grant(domain, view, W | 16), EINVAL, "no combination");
  FAILS(memdom_alloc(domain, SIZE_MAX), ENOMEM, "used up");
  void *freed = block_in(domain, 100), *wrong[] = {freed, secret + 16, dead_block, malloc(8), &thread};
  OK(memdom_free(freed) || memdom_free(NULL));
  for (int i = 0; i < 5; i++) FAILS(memdom_free(wrong[i]), EINVAL, "not a block");
  ask(servant, change_policy, NULL);
  CHECK(all_rights(servant) == R && memdom_priv_get(domain, view) == R);
  OK(memdom_free(secret));
}

static void too_late(void) {
  hire_plain(NULL);
  FAILS(smv_main_init(true), EBUSY, "first thread");
}

static void unsupported(void) { FAILS(smv_main_init(true), ENOTSUP, "--persist named"); }

static void wiping(void) {
  begin(true);
  for (size_t size = 24; size < 20 << 20; size *= 30) {
    int first = new_domain(), second = new_domain(), old_view = view_with(first, R);
    unsigned char *old = memset(block_in(first, size), 'S', size);
    struct servant *servant = hire(old_view);
    OK(memdom_kill(first));
    unsigned char *new = memdom_alloc(second, size);
    CHECK(new == old && !memchr(new, 'S', size) && rights(servant, new) == 0);
    OK(memdom_kill(second));
  }
}

enum { MANY = 4096 };
static unsigned char *blocks[MANY];
static int share(int thread, int index) { return (int[]){0, R, R | W, R}[(index >> 2 * thread) % 4]; }

static void *check_many(void *thread) {
  for (int i = 0; i < MANY; i++) CHECK(try_data(blocks[i]) == (void *)(intptr_t)share((intptr_t)thread, i));
  return NULL;
}

static void many_domains(void) {
  int views[4];
  pthread_t threads[4];
  begin(true);
  for (int t = 0; t < 4; t++) views[t] = smv_create();
  for (int i = 0; i < MANY; i++) {
    blocks[i] = block_in(domain = new_domain(), 64);
    for (int t = 0; t < 4; t++) CHECK(memdom_priv_grant(domain, views[t], share(t, i)) >= 0);
  }
  int errors = dup(2);
  CHECK(dup2(open("/dev/null", O_WRONLY), 2) == 2);
  for (intptr_t t = 0; t < 4; t++) OK(smvthread_create(views[t], threads + t, check_many, (void *)t));
  for (int t = 0; t < 4; t++) OK(pthread_join(threads[t], NULL));
  CHECK(dup2(errors, 2) == 2);
}

static void limits(void) {
  int count = 0;
  begin(true);
  view = view_with(domain = new_domain(), R);
  while (memdom_create() > 0) count++;
  CHECK(count == 65534 && errno == ENOSPC);
  OK(memdom_kill(domain));
  OK(memdom_priv_get(new_domain(), view));
}

/* No two live blocks overlap, whichever thread frees them. */
static void *churn(void *seed) {
  static unsigned char *shelf[256];
  unsigned state = (uintptr_t)seed;
  OK(memdom_set_default(domain));
  for (int i = 0; i < 20000; i++) {
    size_t size = 16 + rand_r(&state) % (i % 100 ? 300 : 200000), align = (size_t)8 << rand_r(&state) % 16;
    unsigned char *block = i % 50 ? malloc(size) : aligned_alloc(align, size);
    CHECK(block && (uintptr_t)block % (i % 50 ? 16 : align) == 0);
    *(size_t *)memset(block, size, size) = size;
    if (!(block = __atomic_exchange_n(&shelf[rand_r(&state) % 256], block, __ATOMIC_ACQ_REL))) continue;
    size = *(size_t *)block;
    if (i % 7 == 0) CHECK(block = realloc(block, size * 3));
    CHECK(block[8] == (size & 255) && memcmp(block + 8, block + 9, size - 9) == 0);
    free(block);
  }
  return NULL;
}

static void allocator(void) {
  pthread_t threads[3];
  with_secret();
  view = view_with(domain, R | W | A);
  for (intptr_t t = 0; t < 3; t++) OK(smvthread_create(view, threads + t, churn, (void *)t));
  struct servant *reader = hire(view_with(domain, R));
  CHECK(rights(reader, block_in(domain, (size_t)5 << 30) + ((size_t)5 << 30) - 1) == R);
  for (int t = 0; t < 3; t++) OK(pthread_join(threads[t], NULL));
}

static void *print(void *text) { return puts(text), fflush(NULL), NULL; }
static void *use_default(void *id) { return (void *)(intptr_t)memdom_set_default((intptr_t)id); }

static void default_domain(void) {
  char *text, *line = NULL, *before = malloc(8);
  size_t size = 0;
  with_secret();
  OK(memdom_set_default(domain));
  free(memset(malloc(40), 1, 40));
  char *zeros = calloc(5, 8);
  FILE *stream = fmemopen("a line\n", 7, "r");
  CHECK(!memchr(zeros, 1, 40) && asprintf(&text, "%d", 42) == 2 && getline(&line, &size, stream) == 7);
  void *inside[] = {zeros, text, line, strdup(text), valloc(1), realloc(NULL, 3)};
  puts("the buffer of stdout stays open to all");
  struct servant *other = hire_plain(NULL);
  ask(other, print, "indeed");
  CHECK(memdom_of(before = realloc(before, 9000)) == -1 && memdom_of(ask(other, allocate, (void *)8)) == -1);
  OK(memdom_set_default(0));
  for (int i = 0; i < 6; i++) CHECK(memdom_of(inside[i]) == domain && rights(other, inside[i]) == 0);
  CHECK(memdom_of(malloc(8)) == -1 && memdom_of(text = realloc(text, 9000)) == domain && !strcmp(text, "42"));

  struct servant *maker = hire(view = view_with(domain, R | W | A));
  CHECK(!ask(maker, use_default, (void *)(intptr_t)domain) && memdom_of(ask(maker, allocate, (void *)8)) == domain);
  CHECK(memdom_priv_revoke(domain, view, A) == (R | W) && !ask(maker, allocate, (void *)8));
}

static void nested(int number) { (void)number; CHECK(try_data(secret) == (void *)R); }
static void outer(int number) { (void)number, raise(SIGUSR2), nested(0); }
static void *raise_outer(void *unused) { return raise(SIGUSR1), unused; }

static void handlers(void) {
  with_secret();
  signal(SIGUSR1, outer), signal(SIGUSR2, nested);
  struct servant *servant = hire(view_with(domain, R));
  ask(servant, raise_outer, NULL);
  CHECK(rights(servant, secret) == R);
}

static void *pass_through(void *depth) {
  pthread_t child;
  free(memset(malloc(5000), 1, 5000));
  CHECK(!can(W, secret));
  if (depth) OK(pthread_create(&child, NULL, pass_through, (char *)depth - 1) || pthread_join(child, NULL));
  return NULL;
}

static void *come_and_go(void *unused) {
  for (int i = 0; i < 30; i++) pass_through((void *)2);
  OK(setgid(getgid()));
  IN_CHILD(0, CHECK(!can(W, secret)));
  return __atomic_add_fetch(&stopped, 1, __ATOMIC_SEQ_CST), unused;
}

/* Threads with private stacks and heaps start, fork and end while the policy changes. */
static void bustle(void) {
  pthread_t threads[3];
  with_secret();
  OK(smv_private_stacks(0) || smv_private_heaps(view = smv_create()));
  for (int i = 0; i < 3; i++) OK(smvthread_create(view, threads + i, come_and_go, NULL));
  while (__atomic_load_n(&stopped, __ATOMIC_SEQ_CST) < 3) {
    int passing = new_domain();
    CHECK(memdom_priv_grant(domain, view, R) == R && memdom_priv_grant(passing, view, R | W) > 0);
    block_in(passing, 8);
    OK(memdom_priv_revoke(domain, view, R) || memdom_kill(passing));
  }
  for (int i = 0; i < 3; i++) OK(pthread_join(threads[i], NULL));
}

CASES(CASE(privileges), CASE(write_only), CASE(revocation), CASE(system_calls), CASE(children), CASE(bad_input),
      CASE(too_late), CASE(unsupported), CASE(wiping), CASE(many_domains), CASE(limits), CASE(allocator),
      CASE(default_domain), CASE(handlers), CASE(bustle))
