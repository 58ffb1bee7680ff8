/* Pools that are large, many, long in use, killed, or out of space. */
#include "cases.h"

#include <fcntl.h>
#include <sys/resource.h>

static void growth(void) {
  pmo_pool *pool = pmo_create("pool", 1 << 16, 0600, NULL);
  pmo_oid root = pmo_root(pool, 16);
  uint64_t *head = pmo_direct(root);
  for (int i = 0; i < 4000; i++) {
    pmo_oid node = pmo_alloc(pool, 1 << 20);
    CHECK(node);
    WORD(node) = head[0];
    head[0] = node;
    head[1]++;
  }
  OK(pmo_psync(pool));
  CHECK(pmo_direct(root) == head);
  reattach(pool, "pool");
  uint64_t count = 0;
  for (pmo_oid node = WORD(root); node; node = WORD(node)) count++;
  CHECK(count == 4000 && WORD(root + 8) == 4000);
}

static void many(void) {
  enum { POOLS = 16500 };
  static pmo_oid roots[POOLS];
  struct rlimit usual = {1024, 1024};
  OK(setrlimit(RLIMIT_NOFILE, &usual));
  IN_CHILD(0, {
    for (int i = 0; i < POOLS; i++) {
      char name[16];
      sprintf(name, "%d", i);
      CHECK(roots[i] = pmo_root(create(name), 8));
    }
    for (int i = 1; i < POOLS; i++) {
      OK(pmo_tx_begin());
      set(roots[i - 1], roots[i]);
      OK(pmo_tx_commit());
    }
  });
  int count = 0;
  for (pmo_oid at = pmo_root(open_pool("0", PMO_READ), 0); at; at = WORD(at)) count++;
  CHECK(count == POOLS);
}

/* Replaces objects at random, with sizes that drift, and prints the live bytes at the end. */
static void churn(void) {
  enum { OBJECTS = 1000 };
  static pmo_oid objects[OBJECTS];
  static size_t sizes[OBJECTS];
  pmo_pool *pool = create("pool");
  size_t live = 0;
  for (int round = 0; round < 30; round++) {
    for (int step = 0; step < OBJECTS; step++) {
      int i = rand() % OBJECTS;
      if (objects[i]) OK(pmo_free(objects[i]));
      live -= sizes[i];
      live += sizes[i] = 1 + rand() % (round % 10 < 3 ? 60000 : 12000);
      CHECK(objects[i] = pmo_alloc(pool, sizes[i]));
      memset(pmo_direct(objects[i]), 1 + round, sizes[i]);
    }
    OK(pmo_psync(pool));
  }
  OK(pmo_detach(pool));
  printf("%zu\n", live);
}

/* Checks two pools' books, then moves money between them for ever, printing each transfer. */
static void bank(void) {
  const char key[PMO_KEY_SIZE] = "key";
  pmo_oid roots[2];
  for (int i = 0; i < 2; i++) {
    const char *name = i ? "vault" : "till";
    pmo_pool *pool = pmo_attach(name, PMO_WRITE, i ? key : NULL);
    if (!pool && errno == ENOENT) pool = pmo_create(name, 0, 0600, i ? key : NULL);
    CHECK(pool && (roots[i] = pmo_root(pool, 16)));
    pmo_oid receipt = WORD(roots[i] + 8);
    CHECK(WORD(roots[i]) == (receipt ? WORD(receipt) : 0));
  }
  CHECK(WORD(roots[0]) == WORD(roots[1]));
  for (;;) {
    dprintf(1, "%lu\n", WORD(roots[0]));
    OK(pmo_tx_begin());
    for (int i = 0; i < 2; i++) {
      size_t size = 8 + rand() % 200000;
      pmo_oid old = WORD(roots[i] + 8), receipt = pmo_alloc(pmo_pool_of(roots[i]), size);
      memset(pmo_direct(receipt), 1, size);
      set(roots[i], WORD(receipt) = WORD(roots[i]) + 1);
      set(roots[i] + 8, receipt);
      if (old) OK(pmo_free(old));
    }
    OK(pmo_tx_commit());
  }
}

static void fill_disk(void) {
  static char block[4096];
  int filler = open("pools/filler", O_WRONLY | O_CREAT | O_APPEND, 0600);
  while (write(filler, block, sizeof block) > 0) {}
  CHECK(errno == ENOSPC && close(filler) == 0);
}

/* PMO_HOME is a tmpfs of 16 MiB. */
static void full_disk(void) {
  enum { SIZE = 8 << 20, DATA = 2 << 20 };
  pmo_pool *pool = create("pool");
  pmo_oid array = pmo_root(pool, SIZE);
  memset(pmo_direct(array), 1, DATA);
  WORD(array + SIZE - 8) = 1;
  OK(pmo_psync(pool) || pmo_snapshot(pool, "saved"));
  reattach(pool, "pool");
  OK(pmo_tx_begin());
  set(array, 2);
  OK(pmo_tx_commit());
  fill_disk();

  FAILS(pmo_create("other", 0, 0600, NULL), ENOSPC, "No space");
  FAILS(pmo_snapshot(pool, "other"), ENOSPC, "No space");
  CHECK(access("pools/other", F_OK) == -1);
  OK(pmo_tx_begin());
  OK(pmo_tx_add(array, SIZE));
  memset(pmo_direct(array), 3, SIZE);
  FAILS(pmo_tx_commit(), ENOSPC, "pool/log");
  CHECK(WORD(array) == 2 && WORD(array + DATA) == 0);
  memset(pmo_direct(array), 4, SIZE / 2);
  FAILS(pmo_psync(pool), ENOSPC, "No space");
  OK(pmo_detach(pool));
  fill_disk();
  FAILS(pmo_rollback("pool", "saved", NULL), ENOSPC, "No space");
  OK(pmo_destroy("saved"));
  fill_disk();
  IN_CHILD(0, CHECK(WORD(array) == 2 && WORD(array + DATA) == 0));
  open_pool("pool", PMO_WRITE);
  memset(pmo_direct(array), 5, SIZE / 2);
  FAILS(pmo_psync(pool), ENOSPC, "No space");
  FAILS(pmo_compact(pool), ENOSPC, "No space");
  OK(unlink("pools/filler"));
  OK(pmo_psync(pool));
  reattach(pool, "pool");
  CHECK(WORD(array + DATA) == 0x0505050505050505 && WORD(array + SIZE - 8) == 1);
  OK(pmo_detach(create("other")));
}

CASES(CASE(growth), CASE(many), CASE(churn), CASE(bank), CASE(full_disk))
