/* guarded HOW OPERATIONS: five structures in each of 1,024 full pools of 8 MiB. Each operation opens
 * a random pool, changes one structure and closes the pool. HOW is "guarded", or "whole" for
 * mprotect on all of an unguarded pool. Prints microseconds an operation for each structure, and
 * then the same with all pools left open. */
#include "timing.h"

#include <sys/mman.h>

#include "structures.h"

enum { POOLS = 1024, SIZE = 8 << 20, BLOCK = 64 << 10, INITIAL = 400, STRINGS = 1024 };
enum { AVL, RED_BLACK, B_PLUS, LIST, SWAP, KINDS };

struct root {
  struct arena arenas[SWAP];
  void *tops[SWAP];
  /* Each set has the keys for the numbers from `oldest` up to `next`. */
  uint64_t oldest[SWAP], next[SWAP];
  char strings[STRINGS][64];
};

static int guarded;
static pmo_pool *pools[POOLS];
static struct root *roots[POOLS];

static void permit(int pool, int access) {
  if (guarded) NEED(pmo_setperm(pools[pool], access) == 0);
  else NEED(mprotect((char *)roots[pool] - 2 * BLOCK, SIZE, access ? PROT_READ | PROT_WRITE : 0) == 0);
}

static uint64_t key_of(uint64_t number) { return number * 0x9e3779b97f4a7c15; }

static void operate(struct root *root, int kind, int adding) {
  if (kind == SWAP) {
    char *a = root->strings[next_random() % STRINGS], *b = root->strings[next_random() % STRINGS];
    char spare[64];
    memcpy(spare, a, 64), memmove(a, b, 64), memcpy(b, spare, 64);
    return;
  }
  struct arena *arena = &root->arenas[kind];
  void **top = &root->tops[kind];
  uint64_t key = key_of(adding ? root->next[kind]++ : root->oldest[kind]++);
  if (kind == AVL) *top = (adding ? avl_put : avl_take)(arena, *top, key);
  if (kind == LIST) *top = (adding ? list_put : list_take)(arena, *top, key);
  if (kind == B_PLUS && adding) *top = b_put(arena, *top, key);
  if (kind == B_PLUS && !adding) b_take(*top, key);
  if (kind == RED_BLACK) {
    struct node *node = *top;
    if (!adding && !rank(node->child[0])) node->rank = 1;
    *top = node = (adding ? rb_put : rb_take)(arena, node, key);
    node->rank = 0;
  }
}

/* Adds the keys to `sum`, checks that a tree is balanced, and returns its (black) height. */
static int walk(const struct node *node, int kind, uint64_t *sum) {
  if (!node) return 0;
  *sum += node->key;
  int left = walk(node->child[0], kind, sum), right = walk(node->child[1], kind, sum);
  NEED(kind == LIST || abs(left - right) <= (kind == AVL));
  return (left > right ? left : right) + (kind == AVL || !node->rank);
}

static void check(const struct root *root, int kind) {
  uint64_t sum = 0;
  const struct page *leaf = kind == B_PLUS ? root->tops[kind] : NULL;
  if (!leaf) walk(root->tops[kind], kind, &sum);
  while (leaf && leaf->first) leaf = leaf->first;
  for (; leaf; leaf = leaf->next)
    for (int i = 0; i < leaf->count; i++) sum += leaf->entries[i].key;
  for (uint64_t number = root->oldest[kind]; number < root->next[kind]; number++)
    sum -= key_of(number);
  NEED(sum == 0);
}

static void make(int pool) {
  char name[16];
  snprintf(name, sizeof name, "%d", pool);
  struct pmo_options options = {.struct_size = sizeof options, .size = SIZE, .mode = 0600};
  options.flags = guarded ? PMO_GUARDED | PMO_PROCESS_WIDE : 0;
  NEED(pools[pool] = pmo_create_with(name, &options));
  pmo_oid oid = pmo_root(pools[pool], SIZE - 2 * BLOCK);
  NEED((uint32_t)oid == 2 * BLOCK);
  struct root *root = roots[pool] = pmo_direct(oid);
  permit(pool, PMO_WRITE);
  memset(root->strings, 'x', SIZE - 2 * BLOCK - offsetof(struct root, strings));
  size_t share = (SIZE - 2 * BLOCK - sizeof *root) / SWAP;
  for (int kind = 0; kind < SWAP; kind++) {
    char *start = (char *)(root + 1) + kind * share;
    root->arenas[kind] = (struct arena){start, start + share, NULL};
    for (int i = 0; i < INITIAL; i++) operate(root, kind, 1);
  }
  permit(pool, PMO_NONE);
}

static void time_each(int operations, int switching) {
  for (int kind = 0; kind < KINDS; kind++) {
    double start = seconds();
    for (int i = 0; i < operations; i++) {
      int pool = next_random() % POOLS;
      if (switching) permit(pool, PMO_WRITE);
      operate(roots[pool], kind, next_random() % 10 != 0);
      if (switching) permit(pool, PMO_NONE);
    }
    printf("%f ", (seconds() - start) * 1e6 / operations);
  }
}

int main(int argc, char **argv) {
  NEED(argc == 3);
  guarded = strcmp(argv[1], "guarded") == 0;
  int operations = atoi(argv[2]);
  for (int pool = 0; pool < POOLS; pool++) make(pool);
  time_each(operations, 1);
  for (int pool = 0; pool < POOLS; pool++) permit(pool, PMO_WRITE);
  time_each(operations, 0);
  for (int pool = 0; pool < POOLS; pool++)
    for (int kind = 0; kind < SWAP; kind++) check(roots[pool], kind);
}
