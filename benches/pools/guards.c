/* guards NODES OPERATIONS: looks up and updates random keys in a binary search tree, with each node
 * reached by pmo_direct and by pmo_guard in turns. Prints the nanoseconds for an operation both ways. */
#include "timing.h"

enum { TURNS = 100 };

struct node {
  uint64_t key, value;
  pmo_oid child[2];
};

#define DIRECT(oid) pmo_direct(oid)
#define GUARD(oid) pmo_guard(oid, sizeof(struct node), PMO_WRITE)
#define OPERATIONS(name, reach)                                                                    \
  static __attribute__((noinline)) double name(pmo_oid top, const uint64_t *keys, size_t nodes,    \
                                               size_t count) {                                     \
    double start = seconds();                                                                      \
    for (size_t i = 0; i < count; i++) {                                                           \
      uint64_t key = keys[next_random() % nodes];                                                  \
      struct node *node = reach(top);                                                              \
      while (node->key != key) node = reach(node->child[key > node->key]);                         \
      node->value++;                                                                               \
    }                                                                                              \
    return seconds() - start;                                                                      \
  }

OPERATIONS(direct, DIRECT)
OPERATIONS(guarded, GUARD)

int main(int argc, char **argv) {
  NEED(argc == 3);
  size_t nodes = atol(argv[1]), count = atol(argv[2]) / TURNS;
  uint64_t *keys = malloc(nodes * sizeof *keys);
  pmo_pool *pool = pmo_create("pool", 0, 0600, NULL);
  pmo_oid *top = pmo_direct(pmo_root(pool, sizeof *top));
  NEED(keys && top);
  for (size_t i = 0; i < nodes; i++) {
    uint64_t key = keys[i] = next_random() << 32 | i;
    pmo_oid *link = top;
    for (struct node *node; *link; link = &node->child[key > node->key]) node = pmo_direct(*link);
    NEED(*link = pmo_alloc(pool, sizeof(struct node)));
    ((struct node *)pmo_direct(*link))->key = key;
  }
  double plain = 0, checked = 0;
  for (int turn = 0; turn < TURNS; turn++) {
    plain += direct(*top, keys, nodes, count);
    checked += guarded(*top, keys, nodes, count);
  }
  printf("%f %f\n", plain * 1e9 / TURNS / count, checked * 1e9 / TURNS / count);
}
