/* Pools between processes, users and places. */
#include "cases.h"

#include <grp.h>
#include <sys/stat.h>

static void holds(void) {
  pmo_oid root = stored("pool", 0600, 1);
  pmo_pool *pool = open_pool("pool", PMO_WRITE);
  CHECK(open_pool("pool", PMO_READ) == pool);
  OK(pmo_detach(pool));
  IN_CHILD(0, {
    FAILS(pmo_attach("pool", PMO_READ, NULL), EBUSY, "in use by process");
    FAILS(pmo_direct(root), EBUSY, "in use");
    FAILS(pmo_check(root, PMO_READ), EBUSY, "in use");
    FAILS(pmo_psync(pool), EBADF, "fork");
  });
  OK(pmo_detach(pool));

  open_pool("pool", PMO_READ);
  IN_CHILD(0, {
    FAILS(pmo_attach("pool", PMO_WRITE, NULL), EBUSY, "in use");
    FAILS(pmo_destroy("pool"), EBUSY, "in use");
    CHECK(WORD(root) == 1);
    FAILS(pmo_check_direct(root, PMO_WRITE), EBUSY, "in use");
    CHECK(WORD(root) == 1);
  });
  OK(pmo_detach(pool));

  IN_CHILD(SIGKILL, {
    pool = open_pool("pool", PMO_WRITE);
    WORD(root) = 2;
    OK(pmo_psync(pool));
    WORD(root) = 3;
    raise(SIGKILL);
  });
  CHECK(open_pool("pool", PMO_WRITE) && WORD(root) == 2);
}

static void following(void) {
  pmo_oid far = stored("far", 0600, 5), near = stored("near", 0600, far);
  OK(pmo_check(far, PMO_WRITE));
  FAILS(pmo_check(far + (1 << 30), PMO_READ), EINVAL, "out of range");
  FAILS(pmo_pool_of(far), ENOENT, "not attached");
  uint64_t *word = pmo_direct(WORD(near));
  CHECK(*word == 5 && pmo_check_direct(far, PMO_WRITE) == word);
  IN_CHILD(0, FAILS(pmo_direct(far), EBUSY, "in use"));
  *word = 6;
  OK(pmo_psync(pmo_pool_of(far)));
  OK(pmo_detach(pmo_pool_of(far)));
  IN_CHILD(0, CHECK(WORD(far) == 6));
}

static void copies(void) {
  pmo_oid root = stored("first", 0600, 1);
  OK(system("cp -r pools/first pools/copy"));
  for (int lost = 0; lost < 2; lost++) {
    FAILS(pmo_attach("copy", PMO_WRITE, NULL), EEXIST, "nvthreads pool adopt \"copy\"");
    OK(system("rm pools/.nvthreads-*"));
  }
  OK(system("\"$NVTHREADS\" pool adopt copy"));
  pmo_pool *copy = open_pool("copy", PMO_WRITE);
  *(uint64_t *)pmo_direct_in(copy, root) = 2;
  OK(pmo_psync(copy));
  CHECK(WORD(root) == 1 && pmo_root(copy, 8) != root && WORD(pmo_root(copy, 8)) == 2);
}

static void moves(void) {
  pmo_oid root = stored("pool", 0600, 1);
  OK(system("mv pools/pool pools/renamed"));
  IN_CHILD(0, CHECK(WORD(root) == 1));
  OK(system("tar cf pool.tar -C pools renamed && mkdir other && tar xf pool.tar -C other"));
  struct stat archive;
  CHECK(stat("pool.tar", &archive) == 0 && archive.st_size < 1 << 20);
  OK(setenv("PMO_HOME", "other", 1));
  CHECK(WORD(root) == 1);
  OK(setenv("PMO_HOME", "pools", 1));
  FAILS(pmo_attach("renamed", PMO_READ, NULL), EEXIST, "same id");
}

static void become(uid_t user, gid_t group) {
  OK(setgroups(0, NULL) || setgid(group) || setuid(user));
}

static void users(void) {
  enum { OWNER = 61001, COLLEAGUE, STRANGER, TEAM = 61010, OTHERS };
  OK(chmod(".", 0755) || mkdir("pools", 0) || chmod("pools", 01777));
  IN_CHILD(0, {
    become(OWNER, TEAM);
    pmo_pool *index = pmo_create("index", 0, 0644, NULL);
    pmo_oid root = pmo_root(index, 24);
    WORD(root) = stored("private", 0600, 1);
    WORD(root + 8) = stored("team reads", 0640, 2);
    WORD(root + 16) = stored("team writes", 0664, 3);
    OK(pmo_psync(index));
  });
  pmo_oid pools[3];
  memcpy(pools, pmo_direct(pmo_root(open_pool("index", PMO_READ), 0)), sizeof pools);
  IN_CHILD(0, {
    become(COLLEAGUE, TEAM);
    FAILS(pmo_direct(pools[0]), EACCES, "private");
    FAILS(pmo_check(pools[1], PMO_WRITE), EACCES, "team reads");
    CHECK(WORD(pools[1]) == 2);
    FAILS(pmo_check_direct(pools[1], PMO_WRITE), EACCES, "team reads");
    FAILS(pmo_destroy("team writes"), EACCES, "delete");
    pmo_oid own = stored("colleague's", 0600, 0);
    OK(pmo_tx_begin());
    set(own, 1);
    set(pools[2], 4);
    OK(pmo_tx_commit());
  });
  IN_CHILD(0, {
    become(STRANGER, OTHERS);
    FAILS(pmo_attach("team reads", PMO_READ, NULL), EACCES, "team reads");
    FAILS(pmo_attach("team writes", PMO_WRITE, NULL), EACCES, "team writes");
    FAILS(pmo_create("private", 0, 0600, NULL), EEXIST, "exists");
    CHECK(WORD(pools[2]) == 4);
  });
  IN_CHILD(0, {
    become(OWNER, TEAM);
    pmo_oid frozen = stored("frozen", 0400, 9);
    FAILS(pmo_check_direct(frozen, PMO_WRITE), EACCES, "frozen");
    OK(pmo_destroy("frozen") || pmo_destroy("team writes"));
  });
}

/* What another user leaves in a shared home neither receives a pool's writes nor redirects them. */
static void squatters(void) {
  enum { OWNER = 61001, OTHER, TEAM = 61010, OTHERS };
  OK(chmod(".", 0755) || mkdir("pools", 0) || chown("pools", 0, TEAM) || chmod("pools", 01770));
  IN_CHILD(0, become(OWNER, TEAM); stored("books", 0644, 1); stored("diary", 0600, 2));
  pmo_oid books = pmo_root(open_pool("books", PMO_READ), 0);
  OK(pmo_detach(pmo_pool_of(books)));
  IN_CHILD(0, {
    become(OTHER, TEAM);
    OK(mkdir("pools/new", 0) || chmod("pools/new", 0777) || symlink("diary", "pools/link"));
    OK(system("cp -r pools/books pools/a-copy && chmod -R a+rwX pools/a-copy"));
  });
  IN_CHILD(0, {
    become(OWNER, TEAM);
    FAILS(pmo_create("new", 0, 0600, NULL), EACCES, "belongs to user 61002");
    FAILS(pmo_attach("link", PMO_WRITE, NULL), EACCES, "symbolic link");
    FAILS(pmo_destroy("link"), EACCES, "symbolic link");
    OK(rename("pools/books", "pools/ledger"));
    *(uint64_t *)pmo_check_direct(books, PMO_WRITE) = 3;
    CHECK(pmo_psync(pmo_pool_of(books)) == 0 && open_pool("ledger", PMO_READ) == pmo_pool_of(books));
  });
  /* A snapshot in another group than its pool's is its owner's alone. */
  struct stat log;
  IN_CHILD(0, {
    OK(setgroups(1, (gid_t[]){TEAM}) || setgid(OTHERS) || setuid(OTHER));
    OK(pmo_snapshot(open_pool("ledger", PMO_READ), "theirs"));
  });
  IN_CHILD(0, become(OWNER, TEAM); OK(pmo_snapshot(open_pool("ledger", PMO_READ), "ours")));
  CHECK(stat("pools/theirs/log", &log) == 0 && (log.st_mode & 0777) == 0600);
  CHECK(stat("pools/ours/log", &log) == 0 && (log.st_mode & 0777) == 0644);
}

CASES(CASE(holds), CASE(following), CASE(copies), CASE(moves), CASE(users), CASE(squatters))
