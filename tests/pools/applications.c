/* What an application in C needs: locks, strict transactions, readers, and errors for lack of memory. */
#include "cases.h"

#include <sys/resource.h>
#include <time.h>

struct account {
  pmo_mutex mutex;
  pmo_rwlock rwlock;
  pmo_cond changed;
  long count;
};

static void *count_up(void *account) {
  struct account *it = account;
  for (int i = 0; i < 100; i++) {
    OK(pmo_mutex_lock(&it->mutex));
    OK(pmo_tx_begin());
    OK(pmo_tx_add(pmo_oid_of(it), sizeof *it));
    it->count++;
    OK(i % 2 ? pmo_tx_commit() : pmo_tx_abort());
    OK(pmo_cond_signal(&it->changed));
    OK(pmo_mutex_unlock(&it->mutex));
  }
  return NULL;
}

static void locks(void) {
  pmo_pool *pool = create("pool");
  for (int run = 1; run <= 2; run++) {
    struct account *it = pmo_direct(pmo_root(pool, sizeof *it));
    pthread_t threads[4];
    OK(pmo_mutex_trylock(&it->mutex));
    OK(pmo_rwlock_wrlock(&it->rwlock));
    FAILS(pmo_mutex_lock(&it->mutex), EDEADLK, "holds the lock");
    FAILS(pmo_mutex_trylock(&it->mutex), EBUSY, "held");
    FAILS(pmo_cond_wait(&it->changed, &it->mutex, &(struct timespec){1, 0}), ETIMEDOUT, "time");
    for (int i = 0; i < 4; i++) OK(pthread_create(&threads[i], NULL, count_up, it));
    while (it->count < 200 * run) OK(pmo_cond_wait(&it->changed, &it->mutex, NULL));
    for (int i = 0; i < 4; i++) OK(pthread_join(threads[i], NULL));
    CHECK(it->count == 200 * run);
    OK(pmo_rwlock_unlock(&it->rwlock));
    FAILS(pmo_rwlock_unlock(&it->rwlock), EPERM, "not held");
    OK(pmo_rwlock_rdlock(&it->rwlock) || pmo_rwlock_rdlock(&it->rwlock));
    OK(pmo_psync(pool));
    reattach(pool, "pool");
  }
  FAILS(pmo_mutex_lock(NULL), EINVAL, "null");
}

static void strict(void) {
  pmo_pool *pool = create("pool");
  pmo_oid root = pmo_root(pool, 16);
  for (int failure = 0; failure < 4; failure++) {
    OK(pmo_tx_begin_strict());
    set(root, 1);
    if (failure == 0) FAILS(pmo_tx_add(root + 8, 16), EINVAL, "16 bytes");
    if (failure == 1) FAILS(pmo_alloc(pool, 5ul << 30), ENOMEM, "no room");
    if (failure == 2) FAILS(pmo_free(0), EINVAL, "null");
    if (failure == 3) OK(pmo_tx_begin() || pmo_realloc(root, 0) || pmo_tx_abort());
    if (failure < 3) set(root + 8, 1), WORD(root) = 2;
    FAILS(pmo_tx_commit(), ECANCELED, failure == 1 ? "no room" : "aborted");
    CHECK(WORD(root) == 0 && WORD(root + 8) == 0);
  }
  /* Only the strict level is strict. */
  OK(pmo_tx_begin() || pmo_tx_begin_strict());
  set(root, 3);
  OK(pmo_tx_commit());
  FAILS(pmo_free(0), EINVAL, "null");
  OK(pmo_tx_commit());
  reattach(pool, "pool");
  CHECK(WORD(root) == 3);
}

static void follower(void) {
  pmo_pool *pool = create("pool");
  pmo_oid root = pmo_root(pool, 1 << 20), far = root + (1 << 19);
  int status, ready[2];
  OK(pipe(ready));
  pid_t child = fork();
  if (child == 0) {
    alarm(100);
    FAILS(pmo_attach("pool", PMO_READ, NULL), EBUSY, "in use");
    FAILS(pmo_attach("pool", PMO_WRITE | PMO_FOLLOW, NULL), EINVAL, "for reading");
    pool = open_pool("pool", PMO_FOLLOW);
    CHECK(write(ready[1], "", 1) == 1);
    while (WORD(root) < 1500) {
      OK(pmo_refresh(pool));
      CHECK(WORD(root) == WORD(far));
    }
    FAILS(pmo_alloc(pool, 8), EACCES, "reading");
    _exit(pmo_detach(pool));
  }
  close(ready[1]);
  CHECK(read(ready[0], &status, 1) == 1);
  for (int count = 1; count <= 1500; count++) {
    OK(pmo_tx_begin());
    set(root, count), set(far, count);
    OK(pmo_tx_commit());
  }
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

enum { LARGE = 16 << 20 };

/* Fills the root, in a transaction or by a psync. False, with ENOMEM, if it cannot. */
static int fill(int value) {
  pmo_pool *pool = pmo_attach("pool", PMO_WRITE, NULL);
  pmo_oid root = pool ? pmo_root(pool, 0) : 0;
  if (!root) return 0;
  CHECK(WORD(root) == WORD(root + LARGE - 8));
  if (value % 2) return memset(pmo_direct(root), value, LARGE), !pmo_psync(pool);
  OK(pmo_tx_begin_strict());
  for (size_t at = 0; at < LARGE; at += 4096) {
    if (pmo_tx_add(root + at, 4096)) return 0;
    memset(pmo_direct(root + at), value, 4096);
  }
  return !pmo_tx_commit();
}

/* Each limit is a little higher than the last, so that memory runs out at many places. */
static void memory_limits(void) {
  struct pmo_options options = {.struct_size = sizeof options, .limit = LARGE + (1 << 20), .mode = 0600};
  pmo_pool *pool = pmo_create_with("pool", &options);
  CHECK(pmo_root(pool, LARGE));
  OK(pmo_detach(pool));
  long pages;
  FILE *sizes = fopen("/proc/self/statm", "r");
  CHECK(sizes && fscanf(sizes, "%ld", &pages) == 1);
  int outcomes[2] = {0, 0}, status;
  for (int step = 0; step < 90; step++) {
    pid_t child = fork();
    if (child == 0) {
      rlim_t limit = pages * 4096 + LARGE + step * (LARGE / 30);
      OK(setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}));
      int filled = fill(step);
      CHECK(filled || errno == ENOMEM);
      _exit(filled ? 0 : 2);
    }
    CHECK(waitpid(child, &status, 0) == child && (status == 0 || status == 2 << 8));
    outcomes[status == 0]++;
  }
  CHECK(outcomes[0] > 0 && outcomes[1] > 0 && fill(2));
}

static void adopted_snapshots(void) {
  pmo_oid root = stored("pool", 0600, 7);
  pmo_pool *pool = open_pool("pool", PMO_WRITE);
  OK(pmo_snapshot(pool, "monday"));
  OK(pmo_detach(pool));
  OK(system("mkdir other && cp -r pools/monday other/restored && cp -r pools/monday pools/copy &&"
            "$NVTHREADS pool adopt monday 2>&1 | grep -q 'beside its original' &&"
            "$NVTHREADS pool adopt copy && PMO_HOME=other $NVTHREADS pool adopt restored"));
  pool = open_pool("copy", PMO_WRITE);
  CHECK(pmo_root(pool, 0) != root && *(uint64_t *)pmo_direct_in(pool, root) == 7);
  OK(setenv("PMO_HOME", "other", 1));
  CHECK(WORD(root) == 7 && pmo_root(open_pool("restored", PMO_WRITE), 0) == root);
}

CASES(CASE(locks), CASE(strict), CASE(follower), CASE(memory_limits), CASE(adopted_snapshots))
