/* follow SYSTEM POOLS: follows ObjectIDs of objects spread at random over the pools. Prints the
 * nanoseconds for each when they come from an array, and when each object holds the next. */
#include "timing.h"

#include <libpmemobj.h>

enum { OBJECTS = 1024, PICKS = 1 << 16, ROUNDS = 300 };

#define MEASURE(name, Oid, direct, Pool, create, alloc)                              \
  static void name(int count) {                                                      \
    struct node {                                                                    \
      Oid next;                                                                      \
      uint64_t value;                                                                \
    };                                                                               \
    static Oid objects[OBJECTS], picks[PICKS];                                       \
    Pool *pools[count];                                                              \
    for (int i = 0; i < count; i++) {                                                \
      char path[16];                                                                 \
      sprintf(path, "%d", i);                                                        \
      NEED(pools[i] = create);                                                       \
    }                                                                                \
    for (int i = 0; i < OBJECTS; i++) {                                              \
      Pool *pool = pools[next_random() % count];                                     \
      NEED(alloc);                                                                   \
    }                                                                                \
    for (int i = 0; i < OBJECTS; i++)                                                \
      *(struct node *)direct(objects[i]) = (struct node){objects[(i * 5 + 1) % OBJECTS], 1}; \
    for (int i = 0; i < PICKS; i++) picks[i] = objects[next_random() % OBJECTS];     \
    uint64_t sum = 0, steps = (uint64_t)ROUNDS * PICKS;                              \
    double start = seconds();                                                        \
    for (int round = 0; round < ROUNDS; round++)                                     \
      for (int i = 0; i < PICKS; i++) sum += ((struct node *)direct(picks[i]))->value; \
    double middle = seconds();                                                       \
    Oid at = objects[0];                                                             \
    for (uint64_t step = 0; step < steps; step++) {                                  \
      struct node *node = direct(at);                                                \
      sum += node->value;                                                            \
      at = node->next;                                                               \
    }                                                                                \
    NEED(sum == 2 * steps);                                                          \
    printf("%f %f\n", (middle - start) * 1e9 / steps, (seconds() - middle) * 1e9 / steps); \
  }

MEASURE(with_pools, pmo_oid, pmo_direct, pmo_pool, pmo_create(path, 0, 0600, NULL),
        objects[i] = pmo_alloc(pool, sizeof(struct node)))
MEASURE(with_pmdk, PMEMoid, pmemobj_direct, PMEMobjpool, pmemobj_create(path, "", PMEMOBJ_MIN_POOL, 0600),
        !pmemobj_zalloc(pool, &objects[i], sizeof(struct node), 0))

int main(int argc, char **argv) {
  NEED(argc == 3);
  (strcmp(argv[1], "PMDK") ? with_pools : with_pmdk)(atoi(argv[2]));
}
