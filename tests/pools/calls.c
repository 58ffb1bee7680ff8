/* What each call does in one process, and how it refuses. */
#include "cases.h"

#include <fcntl.h>
#include <pmo_short.h>

static void stores(void) {
  pmo_pool *pool = create("pool");
  pmo_oid root = pmo_root(pool, 16), kept = pmo_alloc(pool, 100000);
  CHECK(pmo_root(pool, 8) == root && pmo_pool_of(kept) == pool);
  CHECK(pmo_oid_of((char *)pmo_direct(kept) + 99999) == kept + 99999);
  WORD(root) = kept;
  WORD(kept + 50000) = 1;
  OK(pmo_psync(pool));
  WORD(kept + 50000) = 2;
  pmo_oid dropped = pmo_alloc(pool, 8);
  OK(pmo_free(kept));
  reattach(pool, "pool");
  CHECK(WORD(root) == kept && WORD(kept + 50000) == 1);
  FAILS(pmo_free(dropped), EINVAL, "no live object");

  WORD(root + 8) = 5;
  pmo_oid larger = pmo_root(pool, 5000);
  CHECK(WORD(larger) == kept && WORD(larger + 8) == 5 && WORD(larger + 4992) == 0);
  reattach(pool, "pool");
  CHECK(pmo_root(pool, 0) == larger && WORD(larger) == kept && WORD(larger + 8) == 0);
}

static void bad_input(void) {
  struct pmo_options options = {.struct_size = sizeof options, .limit = 1 << 20, .mode = 0600};
  pmo_pool *pool = pmo_create_with("small", &options);
  pmo_oid root = pmo_root(pool, 8), freed = pmo_alloc(pool, 8), gone = stored("gone", 0600, 1);
  OK(pmo_destroy("gone"));
  CHECK(stored("gone", 0600, 2) >> 32 != gone >> 32);
  FAILS(pmo_direct(gone), ENOENT, "destroyed");
  FAILS(pmo_direct(0), EINVAL, "null");
  FAILS(pmo_free(0), EINVAL, "null");
  FAILS(pmo_direct(root + (1 << 20)), EINVAL, "out of range");
  FAILS(pmo_direct(root >> 32 << 32), EINVAL, "out of range");
  FAILS(pmo_oid_of(&pool), EINVAL, "no attached pool");
  FAILS(pmo_free(freed + 4), EINVAL, "no live object");
  OK(pmo_free(freed));
  FAILS(pmo_free(freed), EINVAL, "already free");
  FAILS(pmo_realloc(freed, 9), EINVAL, "already free");
  FAILS(pmo_free(root), EINVAL, "root");
  FAILS(pmo_alloc(pool, 0), EINVAL, "size 0");
  FAILS(pmo_alloc(pool, SIZE_MAX), ENOMEM, "limit");
  pmo_oid last = 0;
  for (pmo_oid next; (next = pmo_alloc(pool, 3000)); last = next) WORD(next) = 7;
  FAILS(pmo_realloc(last, 100000), ENOMEM, "limit");
  OK(pmo_psync(pool));
  FAILS(pmo_create("small", 0, 0600, NULL), EEXIST, "small");
  FAILS(pmo_create("huge", (size_t)5 << 30, 0600, NULL), EINVAL, "limit");
  FAILS(pmo_attach("huge", PMO_READ, NULL), ENOENT, "huge");
  FAILS(pmo_attach("small", PMO_NONE, NULL), EINVAL, "PMO_READ");
  FAILS(pmo_destroy("small"), EBUSY, "in use");
  OK(pmo_detach(pool));
  FAILS(pmo_psync(pool), EBADF, "detached");
  FAILS(pmo_detach(NULL), EBADF, "null");

  pool = open_pool("small", PMO_READ);
  CHECK(WORD(last) == 7);
  FAILS(pmo_alloc(pool, 8), EACCES, "reading only");
  FAILS(pmo_free(last), EACCES, "reading only");
  FAILS(pmo_psync(pool), EACCES, "reading only");
  FAILS(pmo_check(last, PMO_WRITE), EACCES, "reading only");
  FAILS(pmo_check_direct(last, PMO_WRITE), EACCES, "reading only");
  volatile uint64_t *word = pmo_direct(last);
  IN_CHILD(SIGSEGV, *word = 8);
}

static void names(void) {
  char longest[257] = {0};
  memset(longest, 'n', 255);
  const char *good[] = {"two words", "名簿 пул", "-rf", ".hidden", "a\nb", "lost+found", longest};
  for (size_t i = 0; i < sizeof good / sizeof *good; i++) {
    pmo_oid root = stored(good[i], 0600, i);
    CHECK(WORD(root) == i);
  }
  const char *bad[] = {"", ".", "..", "../out", "/out", "a/b", ".nvthreads-id-1", "\xff", NULL};
  for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
    FAILS(pmo_create(bad[i], 0, 0600, NULL), EINVAL, "name");
    FAILS(pmo_destroy(bad[i]), EINVAL, "name");
  }
  longest[255] = 'n';
  FAILS(pmo_create(longest, 0, 0600, NULL), ENAMETOOLONG, "255");
}

static void keys(void) {
  const char key[PMO_KEY_SIZE] = "the right key", wrong[PMO_KEY_SIZE] = "another key";
  pmo_pool *pool = pmo_create("secret", 0, 0600, key);
  pmo_oid root = pmo_root(pool, 8);
  WORD(root) = 42;
  OK(pmo_psync(pool));
  for (int attached = 1; attached >= 0; attached--) {
    FAILS(pmo_attach("secret", PMO_WRITE, wrong), EACCES, "key");
    FAILS(pmo_attach("secret", PMO_READ, NULL), EACCES, "key");
    if (attached) OK(pmo_detach(pool));
  }
  FAILS(pmo_direct(root), EACCES, "key");
  FAILS(pmo_check(root, PMO_READ), EACCES, "key");
  CHECK(pmo_attach_oid(root, PMO_READ, key) == pool && WORD(root) == 42);
  stored("plain", 0600, 1);
  FAILS(pmo_attach("plain", PMO_READ, key), EACCES, "not encrypted");
}

static void *leave_open(void *word) {
  OK(pmo_tx_begin());
  set(pmo_oid_of(word), 99);
  return NULL;
}

static void transactions(void) {
  pmo_pool *pool = create("pool");
  pmo_oid root = pmo_root(pool, 16), large = pmo_alloc(pool, 1 << 20);
  FAILS(pmo_tx_add(root, 8), EINVAL, "no open transaction");
  FAILS(pmo_tx_commit(), EINVAL, "no open transaction");
  OK(pmo_tx_begin());
  FAILS(pmo_tx_add(root + 12, 8), EINVAL, "one live object");
  FAILS(pmo_tx_add(root, SIZE_MAX), EINVAL, "one live object");
  OK(pmo_tx_begin());
  set(root, 1);
  set(large + 900000, 2);
  OK(pmo_tx_commit());
  FAILS(pmo_detach(pool), EBUSY, "still open");
  WORD(root + 8) = 3;
  OK(pmo_tx_commit());
  reattach(pool, "pool");
  CHECK(WORD(root) == 1 && WORD(root + 8) == 0 && WORD(large + 900000) == 2);

  OK(pmo_tx_begin());
  set(root, 4);
  pmo_oid fresh = pmo_alloc(pool, 8);
  OK(pmo_free(large));
  OK(pmo_tx_begin());
  OK(pmo_tx_abort());
  CHECK(WORD(root) == 1 && WORD(large + 900000) == 2);
  FAILS(pmo_tx_add(root, 8), ECANCELED, "aborted");
  FAILS(pmo_tx_commit(), ECANCELED, "aborted");
  FAILS(pmo_free(fresh), EINVAL, "no live object");
  OK(pmo_free(large));

  pthread_t thread;
  OK(pthread_create(&thread, NULL, leave_open, pmo_direct(root)));
  OK(pthread_join(thread, NULL));
  CHECK(WORD(root) == 1);
  OK(pmo_detach(pool));
}

enum { THREADS = 4, NODES = 300 };

/* Builds a list of {next, number} in transactions, with garbage and psyncs in between. */
static void *build_list(void *word) {
  pmo_oid head = pmo_oid_of(word);
  pmo_pool *pool = pmo_pool_of(head);
  for (uint64_t i = 1; i <= NODES; i++) {
    pmo_oid garbage = pmo_alloc(pool, 16 + i % 3 * 40000);
    OK(pmo_tx_begin());
    pmo_oid node = pmo_alloc(pool, 16);
    CHECK(garbage && node && WORD(garbage) == 0 && WORD(node) == 0);
    WORD(garbage) = WORD(node + 8) = i;
    WORD(node) = WORD(head);
    set(head, node);
    if (i % 20 == 0) OK(pmo_psync(pool));
    OK(i % 2 ? pmo_tx_abort() : pmo_tx_commit());
    OK(pmo_free(garbage));
  }
  return NULL;
}

static void threads(void) {
  pmo_pool *pool = create("pool");
  pmo_oid root = pmo_root(pool, 8 * THREADS);
  pthread_t builders[THREADS];
  for (int i = 0; i < THREADS; i++)
    OK(pthread_create(&builders[i], NULL, build_list, pmo_direct(root + 8 * i)));
  for (int i = 0; i < THREADS; i++) OK(pthread_join(builders[i], NULL));
  reattach(pool, "pool");
  for (int i = 0; i < THREADS; i++) {
    uint64_t expected = NODES;
    for (pmo_oid node = WORD(root + 8 * i); node; node = WORD(node), expected -= 2)
      CHECK(WORD(node + 8) == expected);
    CHECK(expected == 0);
  }
}

/* Pages that stop changing are no longer compared, but a later store to one still counts. */
static void cold_pages(void) {
  enum { PAGES = 2000 };
  pmo_pool *pool = create("pool");
  pmo_oid array = pmo_root(pool, PAGES * 4096);
  for (uint64_t round = 1; round <= 2; round++) {
    for (int page = 0; page < PAGES; page++) WORD(array + page * 4096) = round;
    for (int idle = 0; idle < 6; idle++) {
      WORD(array + idle * 300 * 4096 + 8) = round;
      OK(pmo_psync(pool));
    }
    int ends[2];
    OK(pipe(ends));
    CHECK(write(ends[1], &round, 8) == 8 && read(ends[0], pmo_direct(array + 7 * 4096 + 8), 8) == 8);
    OK(pmo_psync(pool));
    reattach(pool, "pool");
    for (int page = 0; page < PAGES; page++) {
      int marked = page == 7 || (page % 300 == 0 && page < 1800);
      CHECK(WORD(array + page * 4096) == round && WORD(array + page * 4096 + 8) == round * marked);
    }
  }
}

static void closed_streams(void) {
  static char noise[3 * 4096] = "for the user's eyes";
  int errors = fcntl(2, F_DUPFD, 100);
  for (int stream = 0; stream < 3; stream++) OK(close(stream));
  pmo_pool *pool = create("pool");
  WORD(pmo_root(pool, 8)) = 7;
  OK(pmo_psync(pool));
  int taken = 0;
  for (int stream = 0; stream < 3; stream++) taken += write(stream, noise, sizeof noise) != -1;
  CHECK(dup2(errors, 2) == 2 && !taken);
  reattach(pool, "pool");
  CHECK(WORD(pmo_root(pool, 8)) == 7);
}

static void short_names(void) {
  pmo_pool *pool = pool_create("pool", 4096, 0600);
  OID root = pool_root(pool, 8);
  OK(pfree(pmalloc(pool, 8)));
  OK(pool_close(pool));
  CHECK(!oid_check(root, "r") && oid_open(root, "r") && oid_check(root, "r") && !oid_check(root, "rw"));
  CHECK(oid_check_direct(root, "r") == oid_direct(root) && pool_open("pool", "r") == pool);

  OK(pcreate("object", 100, NULL));
  char *text = attach("object", "w", NULL);
  strcpy(text, "kept");
  OK(psync(text));
  OK(detach(text));
  OK(strcmp(text = attach("object", "r", NULL), "kept"));
  OK(detach(text));
  OK(pdestroy("object"));
}

CASES(CASE(stores), CASE(bad_input), CASE(names), CASE(keys), CASE(transactions), CASE(threads),
      CASE(cold_pages), CASE(closed_streams), CASE(short_names))
