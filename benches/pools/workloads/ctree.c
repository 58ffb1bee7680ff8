/* WHISPER's crit-bit tree: each branch tells keys apart by the highest bit in which they differ. A
 * transaction inserts a key, or removes it if it is there. The tree holds about 100,000 keys. */
#include "workload.h"

enum { KEYS = 200000 };

TOID_DECLARE(struct branch, 1);
/* A branch, or else a key, or else 0. */
struct slot {
  uint64_t key;
  TOID(struct branch) branch;
};
struct branch {
  int bit;
  struct slot sides[2];
};

static struct slot *top(void) {
  static struct slot *root;
  return root ? root : (root = pmemobj_direct(pmemobj_root(pop, sizeof *root)));
}

static void put(struct slot *slot, struct slot value) {
  TX_ADD_DIRECT(slot);
  *slot = value;
}

static void operate(void) {
  uint64_t key = (1 + below(KEYS)) * 0x9e3779b97f4a7c15;
  struct slot *slot = top(), *parent = NULL;
  for (struct branch *it; (it = D_RW(slot->branch)); slot = &it->sides[key >> it->bit & 1]) parent = slot;
  if (!parent && (!slot->key || slot->key == key)) {
    put(slot, (struct slot){.key = slot->key ? 0 : key});
  } else if (slot->key == key) {
    TOID(struct branch) gone = parent->branch;
    put(parent, D_RO(gone)->sides[slot == D_RO(gone)->sides]);
    TX_FREE(gone);
  } else {
    int bit = 63 - __builtin_clzll(key ^ slot->key), side = key >> bit & 1;
    slot = top();
    for (struct branch *it; (it = D_RW(slot->branch)) && it->bit > bit;) slot = &it->sides[key >> it->bit & 1];
    TOID(struct branch) branch = TX_ZNEW(struct branch);
    D_RW(branch)->bit = bit;
    D_RW(branch)->sides[side].key = key;
    D_RW(branch)->sides[!side] = *slot;
    put(slot, (struct slot){.branch = branch});
  }
}

static void fill(void) {
  top();
  for (int i = 0; i < KEYS; i++) transact(operate);
}

static uint64_t sum(const struct slot *slot) {
  const struct branch *it = D_RO(slot->branch);
  return it ? sum(it->sides) * 31 + sum(it->sides + 1) : slot->key;
}

static uint64_t digest(void) { return sum(top()); }
