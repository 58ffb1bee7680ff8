/* maps KEYS -: the work of maps.rs for LMDB, in the working directory. */
#include "timing.h"

#include <lmdb.h>

enum { BATCHES = 50, BATCH = 1000, SCANS = 100000, SCAN = 100 };

static MDB_env *env;
static MDB_dbi table;

static uint64_t key_of(uint64_t number) {
  number = (number + 1) * 0x9e3779b97f4a7c15;
  return (number ^ number >> 32) * 0xd6e8feb86659fd93;
}

static void insert(uint64_t first, uint64_t end) {
  MDB_txn *tx;
  NEED(!mdb_txn_begin(env, NULL, 0, &tx) && !mdb_dbi_open(tx, NULL, MDB_INTEGERKEY, &table));
  for (uint64_t number = first; number < end; number++) {
    uint64_t key = key_of(number);
    NEED(!mdb_put(tx, table, &(MDB_val){8, &key}, &(MDB_val){8, &number}, 0));
  }
  NEED(!mdb_txn_commit(tx));
}

static uint64_t word(MDB_val value) {
  uint64_t number;
  memcpy(&number, value.mv_data, 8);
  return number;
}

static void lap(double count) {
  static double last;
  if (count) printf("%f ", (seconds() - last) * 1e9 / count);
  last = seconds();
}

int main(int argc, char **argv) {
  NEED(argc == 3);
  uint64_t keys = atol(argv[1]), sum = 0;
  MDB_txn *tx;
  MDB_cursor *cursor;
  MDB_val found;
  NEED(!mdb_env_create(&env) && !mdb_env_set_mapsize(env, 1 << 30) && !mdb_env_open(env, "lmdb", MDB_NOSUBDIR, 0600));
  lap(0);
  insert(0, keys);
  lap(keys);
  for (uint64_t i = 0; i < BATCHES; i++) insert(keys + i * BATCH, keys + (i + 1) * BATCH);
  lap(BATCHES * BATCH);
  NEED(!mdb_txn_begin(env, NULL, MDB_RDONLY, &tx) && !mdb_cursor_open(tx, table, &cursor));
  for (uint64_t i = 0; i < keys; i++) {
    uint64_t key = key_of(i * 7919 % keys);
    NEED(!mdb_get(tx, table, &(MDB_val){8, &key}, &found));
    sum += word(found);
  }
  lap(keys);
  for (uint64_t i = 0; i < SCANS; i++) {
    uint64_t start = key_of(i);
    MDB_val key = {8, &start};
    for (int seen = 0; seen < SCAN && !mdb_cursor_get(cursor, &key, &found, seen ? MDB_NEXT : MDB_SET_RANGE); seen++)
      sum += word(key) ^ word(found);
  }
  lap(SCANS);
  printf("%u\n", (unsigned)sum);
}
