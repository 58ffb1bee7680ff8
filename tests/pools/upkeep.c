/* Guards, snapshots, types and compaction. */
#include "cases.h"

#include <stddef.h>

/* The inline guard and the library's agree that the object has exactly `size` bytes. */
static void has_size(pmo_oid oid, size_t size) {
  for (int inline_too = 0; inline_too < 2; inline_too++) {
    CHECK(pmo_guard(oid, size, PMO_READ) == pmo_direct(oid));
    CHECK(pmo_guard(oid + size - 1, 1, PMO_READ) == (char *)pmo_direct(oid) + size - 1);
    FAILS(pmo_guard(oid, size + 1, PMO_READ), EINVAL, "not within one live object");
    FAILS(pmo_guard(oid + size - 1, 2, PMO_READ), EINVAL, "not within one live object");
    FAILS(pmo_guard(oid + 1, SIZE_MAX, PMO_READ), EINVAL, "not within one live object");
  }
}

static void guards(void) {
  pmo_pool *pool = create("pool");
  static pmo_oid objects[400];
  for (size_t i = 0, size = 1; size < 400000; i++, size += 1 + size / 24) {
    has_size(objects[i] = pmo_alloc(pool, size), size);
    if (i % 3 == 0) OK(pmo_free(objects[i]));
    if (i % 3 == 0) FAILS(pmo_guard(objects[i], 1, PMO_READ), EINVAL, "freed");
    if (i % 10 == 0) OK(pmo_psync(pool));
  }
  /* Every byte of a full slab, its records included. */
  for (size_t size = 13; size < 33000; size = size * 3 - 2) {
    pmo_oid first = pmo_alloc(pool, size) & ~0xffffull;
    for (size_t bytes = 0; bytes < 0x10000; bytes += size) CHECK(pmo_alloc(pool, size));
    for (pmo_oid at = first; at < first + 0x10000; at++)
      CHECK(pmo_guard(at, 3, PMO_WRITE) == (pmo_guard)(at, 3, PMO_WRITE));
  }

  pmo_oid large = pmo_alloc(pool, 150000);
  has_size(large, 150000);
  CHECK(pmo_realloc(large, 140000) == large);
  has_size(large, 140000);
  OK(pmo_tx_begin());
  pmo_oid fresh = pmo_alloc(pool, 100000);
  CHECK(pmo_realloc(large, 160000) == large);
  has_size(large, 160000);
  has_size(fresh, 100000);
  OK(pmo_tx_abort());
  has_size(large, 140000);
  FAILS(pmo_guard(fresh + 70000, 1, PMO_READ), EINVAL, "freed");

  /* A slab is dissolved, and its block comes to hold bytes that look like records. */
  pmo_pool *other = create("other");
  pmo_oid three[3] = {pmo_alloc(other, 32000), pmo_alloc(other, 32000), pmo_alloc(other, 32000)};
  has_size(three[1], 32000);
  OK(pmo_free(three[0]) || pmo_free(three[1]));
  CHECK(pmo_alloc(other, 65536) == three[0]);
  memset(pmo_direct(three[0]), 1, 65536);
  has_size(three[0], 65536);

  OK(pmo_psync(pool) || pmo_detach(pool));
  has_size(large, 140000);
  has_size(objects[1], 2);
  CHECK(open_pool("pool", PMO_READ) == pool);
  FAILS(pmo_guard(large, 1, PMO_WRITE), EACCES, "reading only");
  FAILS(pmo_guard(objects[1], 1, PMO_WRITE), EACCES, "reading only");
  FAILS(pmo_guard(objects[1], 1, PMO_NONE), EINVAL, "PMO_READ");
  FAILS(pmo_guard(0, 1, PMO_READ), EINVAL, "null");
}

static void append_name(const char *name, void *names) { strcat(names, name); }

static void snapshots(void) {
  const char key[PMO_KEY_SIZE] = "key";
  pmo_pool *pool = pmo_create("pool", 0, 0600, key);
  pmo_oid root = pmo_root(pool, 8), node = WORD(root) = pmo_alloc(pool, 8);
  WORD(node) = 1;
  OK(pmo_psync(pool));
  WORD(node) = 2;
  OK(pmo_snapshot(pool, "b") || pmo_psync(pool) || pmo_snapshot(pool, "a"));
  FAILS(pmo_snapshot(pool, "a"), EEXIST, "exists");
  FAILS(pmo_snapshot(pool, NULL), EINVAL, "null");
  FAILS(pmo_attach("b", PMO_READ, NULL), EACCES, "key");
  FAILS(pmo_attach("b", PMO_WRITE, key), EACCES, "snapshot");
  pmo_pool *saved = pmo_attach("b", PMO_READ, key);
  pmo_oid link = *(pmo_oid *)pmo_direct_in(saved, pmo_root(saved, 8));
  CHECK(link == node && *(uint64_t *)pmo_direct_in(saved, link) == 1 && WORD(node) == 2);
  char names[8] = "";
  CHECK(pmo_snapshots("pool", append_name, names) == 2 && strcmp(names, "ba") == 0);
  FAILS(pmo_snapshots("absent", NULL, NULL), ENOENT, "absent");

  IN_CHILD(0, {
    FAILS(pmo_rollback("pool", "b", key), EBUSY, "in use by process");
    FAILS(pmo_snapshot(pool, "c"), EBADF, "fork");
  });
  OK(pmo_detach(pool) || pmo_rollback("pool", "b", key) || pmo_destroy("a"));
  CHECK(pmo_attach("pool", PMO_READ, key) == pool && WORD(node) == 1);
  IN_CHILD(0, FAILS(pmo_rollback("pool", "b", key), EBUSY, "in use"));
  CHECK(pmo_snapshots("pool", NULL, NULL) == 1);
}

struct node {
  uint64_t number;
  pmo_oid next, its_number;
};

enum { NODES = 30000 };

/* A list in which each node also names a field of the next. Nine nodes in ten are garbage. */
static void scatter(void) {
  const size_t offsets[] = {offsetof(struct node, its_number), offsetof(struct node, next)};
  pmo_pool *pool = create("pool");
  pmo_type type = pmo_register_type(pool, sizeof(struct node), offsets, 2);
  pmo_oid last = pmo_root(pool, sizeof(struct node));
  OK(pmo_set_type(last, type));
  for (uint64_t number = 0; number < NODES; number++) {
    pmo_oid oid = pmo_alloc_typed(pool, type, sizeof(struct node));
    WORD(oid) = number;
    if (number % 10) continue;
    WORD(last + offsetof(struct node, next)) = oid;
    WORD(last + offsetof(struct node, its_number)) = oid + 7;
    last = oid;
  }
  OK(pmo_psync(pool) || pmo_detach(pool));
}

static pmo_oid walk(pmo_pool *pool) {
  pmo_oid last = pmo_root(pool, 0);
  for (uint64_t number = 0; number < NODES; number += 10) {
    struct node *node = pmo_guard(last, sizeof *node, PMO_READ);
    CHECK(node && node->its_number == node->next + 7 && WORD(last = node->next) == number);
  }
  return last;
}

static void verify(void) { walk(open_pool("pool", PMO_READ)); }

static void compaction(void) {
  scatter();
  OK(system("\"$NVTHREADS\" pool gc --free > /dev/null"));
  pmo_pool *pool = open_pool("pool", PMO_WRITE);
  const size_t overlapping[] = {0, 4};
  FAILS(pmo_register_type(pool, 16, overlapping, 2), EINVAL, "byte 0 overlaps");
  FAILS(pmo_register_type(pool, 8, overlapping + 1, 1), EINVAL, "byte 4");
  FAILS(pmo_register_type(pool, 8, NULL, 1), EINVAL, "null");
  FAILS(pmo_alloc_typed(pool, 42, 8), EINVAL, "registered");
  FAILS(pmo_compact_with(pool, NULL), EINVAL, "struct_size");
  pmo_oid pinned = walk(pool);
  OK(pmo_tx_begin() || pmo_pin(pinned));
  FAILS(pmo_compact(pool), EBUSY, "still open");
  OK(pmo_tx_commit());
  CHECK(pmo_root(pool, 1000));

  struct pmo_compaction pass = {.struct_size = sizeof pass, .slice = 16 << 10};
  int slices = 0;
  for (; !pass.finished; slices++) CHECK(pmo_compact_with(pool, &pass) == 0 && walk(pool) == pinned);
  CHECK(slices > 20 && pass.moved_objects > NODES / 20 && pass.unread_pools == 0);
  OK(pmo_unpin(pinned) || pmo_compact(pool));
  reattach(pool, "pool");
  CHECK(walk(pool) < pinned);
  FAILS(pmo_guard(pinned, 1, PMO_READ), EINVAL, "freed");
}

static void a_compacted_pool_stays_guarded(void) {
  const int guarded = PMO_WRITE | PMO_GUARDED | (getenv("NEEDS_PER_THREAD") ? 0 : PMO_PROCESS_WIDE);
  stored("other", 0600, 1);
  scatter();
  OK(system("\"$NVTHREADS\" pool gc --free > /dev/null"));
  pmo_pool *pool = pmo_attach("pool", guarded, NULL);
  CHECK(pool && pmo_attach("other", guarded, NULL));
  OK(pmo_setperm(pool, PMO_READ));
  pmo_oid old = walk(pool);
  OK(pmo_setperm(pool, PMO_NONE) || pmo_compact(pool) || pmo_setperm(pool, PMO_READ));
  pmo_oid moved = walk(pool);
  FAILS(pmo_guard(moved, 8, PMO_WRITE), EACCES, "guarded");
  OK(pmo_setperm(pool, PMO_NONE));
  FAILS(pmo_guard(moved, 8, PMO_READ), EACCES, "guarded");
  int ends[2];
  CHECK(moved < old && pipe(ends) == 0);
  CHECK(write(ends[1], pmo_direct(moved), 8) == -1 && errno == EFAULT);
  CHECK(write(ends[1], pmo_direct(old), 8) == -1 && errno == EFAULT);
}

static void *outlive_main(void *main_thread) {
  OK(pthread_join(*(pthread_t *)main_thread, NULL));
  pmo_pool *pool = create("pool");
  pmo_oid root = pmo_root(pool, 8);
  WORD(root) = 1;
  OK(pmo_psync(pool));
  reattach(pool, "pool");
  exit(WORD(root) != 1);
}

static void psync_after_the_main_thread_ends(void) {
  static pthread_t main_thread, other;
  main_thread = pthread_self();
  OK(pthread_create(&other, NULL, outlive_main, &main_thread));
  pthread_exit(NULL);
}

CASES(CASE(guards), CASE(snapshots), CASE(scatter), CASE(verify), CASE(compaction),
      CASE(a_compacted_pool_stays_guarded), CASE(psync_after_the_main_thread_ends))
