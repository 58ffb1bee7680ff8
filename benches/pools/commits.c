/* commits SYSTEM COUNT: durable updates of one of 1,000 records of 64 bytes, in the working
 * directory. Prints the microseconds and the syncs for each. */
#include "timing.h"

#include <fcntl.h>
#include <libpmemobj.h>
#include <lmdb.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { RECORDS = 1000, SIZE = 64, BARE_BLOCKS = 1024 };

/* The libraries' syncs come here first. */
static long syncs;
int fdatasync(int fd) { return syncs++, syscall(SYS_fdatasync, fd); }
int fsync(int fd) { return syncs++, syscall(SYS_fsync, fd); }
int msync(void *at, size_t length, int flags) { return syncs++, syscall(SYS_msync, at, length, flags); }

static void update_bare(size_t record, int value) {
  static int file, next;
  static char block[4096];
  (void)record;
  if (!file) NEED((file = open("bare", O_RDWR | O_CREAT, 0600)) > 0);
  memset(block, value, SIZE);
  NEED(pwrite(file, block, sizeof block, next++ % BARE_BLOCKS * sizeof block) > 0 && !fdatasync(file));
}

static void update_pool(size_t record, int value) {
  static pmo_oid root;
  if (!root) NEED(root = pmo_root(pmo_create("pool", 0, 0600, NULL), RECORDS * SIZE));
  NEED(!pmo_tx_begin() && !pmo_tx_add(root + record * SIZE, SIZE));
  memset(pmo_direct(root + record * SIZE), value, SIZE);
  NEED(!pmo_tx_commit());
}

static void update_pmdk(size_t record, int value) {
  static PMEMobjpool *pool;
  static PMEMoid root;
  if (!pool) {
    NEED(pool = pmemobj_create("pmdk", "", PMEMOBJ_MIN_POOL, 0600));
    root = pmemobj_root(pool, RECORDS * SIZE);
  }
  NEED(!pmemobj_tx_begin(pool, NULL, TX_PARAM_NONE) && !pmemobj_tx_add_range(root, record * SIZE, SIZE));
  memset((char *)pmemobj_direct(root) + record * SIZE, value, SIZE);
  pmemobj_tx_commit();
  NEED(!pmemobj_tx_end());
}

static void update_lmdb(size_t record, int value) {
  static MDB_env *env;
  if (!env) NEED(!mdb_env_create(&env) && !mdb_env_open(env, "lmdb", MDB_NOSUBDIR, 0600));
  char bytes[SIZE];
  MDB_val key = {sizeof record, &record}, data = {SIZE, memset(bytes, value, SIZE)};
  MDB_txn *tx;
  MDB_dbi table;
  NEED(!mdb_txn_begin(env, NULL, 0, &tx) && !mdb_dbi_open(tx, NULL, 0, &table));
  NEED(!mdb_put(tx, table, &key, &data, 0) && !mdb_txn_commit(tx));
}

int main(int argc, char **argv) {
  NEED(argc == 3);
  void (*update)(size_t, int) = !strcmp(argv[1], "pool")   ? update_pool
                                : !strcmp(argv[1], "PMDK") ? update_pmdk
                                : !strcmp(argv[1], "LMDB") ? update_lmdb
                                                           : update_bare;
  for (int i = 0; i < 1100; i++) update(i % RECORDS, 1);
  int count = atoi(argv[2]);
  syncs = 0;
  double start = seconds();
  for (int i = 0; i < count; i++) update(next_random() % RECORDS, i);
  printf("%f %f\n", (seconds() - start) * 1e6 / count, (double)syncs / count);
}
