/* pepper RATE NODES: the test of the CARAT CAKE paper. While the main thread ranks integers, as
 * NAS IS does, another keeps a linked list, and RATE times a second stops the world and has every
 * node moved. Prints the slowdown, the pauses a second, and the microseconds of a pause. */
#include "timing.h"

#include <pthread.h>
#include <stdatomic.h>

enum { KEYS = 1 << 22, BUCKETS = 1 << 16, BATCH = 1 << 12, TURNS = 3 };
#define TURN 0.2

static atomic_int peppering, stop_wanted, stopped;
static double period, paused;
static long nodes, pauses;
static pmo_pool *pool;

/* Compaction moves objects down, so the list is made anew above a hole, while the world runs. */
static void raise_list(pmo_oid *head, pmo_type type) {
  pmo_oid old = *head;
  *head = 0;
  for (long i = 0; i < nodes; i++) {
    pmo_oid node = pmo_alloc_typed(pool, type, sizeof node);
    NEED(node);
    *(pmo_oid *)pmo_direct(node) = *head;
    *head = node;
  }
  for (pmo_oid next; old; old = next) {
    next = *(pmo_oid *)pmo_direct(old);
    NEED(!pmo_free(old));
  }
  NEED(!pmo_psync(pool));
}

static void *pepper(void *head) {
  pmo_type type = pmo_register_type(pool, 0, (size_t[]){0}, 1);
  if (!*(pmo_oid *)head) raise_list(head, type);
  for (double due = seconds() + period / 2;; due += period) {
    raise_list(head, type);
    double wait = due - seconds();
    if (wait > 0) nanosleep(&(struct timespec){0, wait * 1e9}, NULL);
    for (stop_wanted = 1; peppering && !stopped;) {}
    struct pmo_compaction pass = {.struct_size = sizeof pass};
    double start = seconds();
    NEED(!pmo_compact_with(pool, &pass) && pass.moved_objects >= (uint64_t)nodes);
    if (stopped) paused += seconds() - start, pauses++;
    for (stop_wanted = 0; stopped;) {}
    if (!peppering) return NULL;
  }
}

/* How many batches of keys it counts in one turn. */
static long rank(const uint32_t *keys, uint32_t *counts) {
  long batches = 0;
  for (double end = seconds() + TURN; seconds() < end; batches++) {
    const uint32_t *batch = keys + batches * BATCH % KEYS;
    for (int i = 0; i < BATCH; i++) counts[batch[i]]++;
    if (!stop_wanted) continue;
    for (stopped = 1; stop_wanted;) {}
    stopped = 0;
  }
  return batches;
}

int main(int argc, char **argv) {
  NEED(argc == 3);
  period = 1 / atof(argv[1]);
  nodes = atol(argv[2]);
  static uint32_t keys[KEYS], counts[BUCKETS];
  for (int i = 0; i < KEYS; i++) keys[i] = next_random() % BUCKETS;
  NEED(pool = pmo_create("pool", 0, 0600, NULL));
  pmo_oid root = pmo_root(pool, 64);
  NEED(!pmo_set_type(root, pmo_register_type(pool, 0, (size_t[]){0}, 1)));
  long alone = 0, peppered = 0;
  for (int turn = 0; turn < TURNS; turn++) {
    pthread_t thread;
    alone += rank(keys, counts);
    peppering = 1;
    NEED(!pthread_create(&thread, NULL, pepper, pmo_direct(root)));
    peppered += rank(keys, counts);
    peppering = 0;
    NEED(!pthread_join(thread, NULL));
  }
  NEED(counts[keys[0]] > 0);
  printf("%f %f %f\n", (double)alone / peppered, pauses / (TURNS * TURN), paused * 1e6 / pauses);
}
