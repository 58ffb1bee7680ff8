/* WHISPER's hash map: chains in an array of buckets. A transaction inserts a key, or removes it if it
 * is there. The map holds about 100,000 keys. */
#include "workload.h"

enum { BUCKETS = 1 << 16, KEYS = 200000 };

TOID_DECLARE(struct entry, 1);
struct entry {
  uint64_t key, value;
  TOID(struct entry) next;
};
struct map {
  uint64_t count;
  TOID(struct entry) buckets[BUCKETS];
};

static struct map *map(void) {
  static struct map *root;
  return root ? root : (root = pmemobj_direct(pmemobj_root(pop, sizeof *root)));
}

static void operate(void) {
  uint64_t key = below(KEYS);
  TOID(struct entry) *bucket = &map()->buckets[key * 0x9e3779b97f4a7c15 >> 48], *link = bucket, entry;
  while (!TOID_IS_NULL(*link) && D_RO(*link)->key != key) link = &D_RW(*link)->next;
  if (TOID_IS_NULL(entry = *link)) {
    entry = TX_NEW(struct entry);
    *D_RW(entry) = (struct entry){key, below(1000), *bucket};
    TX_ADD_DIRECT(bucket);
    *bucket = entry;
    TX_SET_DIRECT(map(), count, map()->count + 1);
  } else {
    TX_ADD_DIRECT(link);
    *link = D_RO(entry)->next;
    TX_FREE(entry);
    TX_SET_DIRECT(map(), count, map()->count - 1);
  }
}

static void fill(void) {
  while (map()->count < KEYS * 45 / 100) transact(operate);
}

static uint64_t digest(void) {
  uint64_t sum = map()->count;
  for (int i = 0; i < BUCKETS; i++)
    for (const struct entry *it = D_RO(map()->buckets[i]); it; it = D_RO(it->next)) sum = sum * 31 + it->key + it->value;
  return sum;
}
