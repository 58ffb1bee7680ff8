/* pepper RATE NODES: the test of the CARAT CAKE paper. While the main thread ranks integers, as
 * NAS IS does, another keeps a linked list, and RATE times a second stops the world and has every
 * node moved. In every other turn it does all that but for stopping and moving.
 * Prints the slowdown, the pauses a second, and the microseconds of a pause. */
#include "timing.h"

#include <pthread.h>
#include <stdatomic.h>

enum { KEYS = 1 << 22, BUCKETS = 1 << 16, BATCH = 1 << 12, TURNS = 10 };
#define TURN 0.1

static atomic_int running, moving, stop_wanted, stopped;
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
  for (double due = seconds() + period / 2; running; due += period) {
    raise_list(head, type);
    double wait = due - seconds();
    if (wait > 0) nanosleep(&(struct timespec){0, wait * 1e9}, NULL);
    if (!moving) continue;
    for (stop_wanted = 1; running && !stopped;) {}
    struct pmo_compaction pass = {.struct_size = sizeof pass};
    double start = seconds();
    NEED(!pmo_compact_with(pool, &pass) && pass.moved_objects >= (uint64_t)nodes);
    if (stopped) paused += seconds() - start, pauses++;
    for (stop_wanted = 0; stopped;) {}
  }
  return NULL;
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
  raise_list(pmo_direct(root), pmo_register_type(pool, 0, (size_t[]){0}, 1));
  long batches[2] = {0, 0};
  for (int turn = 0; turn < 2 * TURNS; turn++) {
    pthread_t thread;
    running = 1;
    moving = turn % 2;
    NEED(!pmo_compact(pool) && !pthread_create(&thread, NULL, pepper, pmo_direct(root)));
    batches[moving] += rank(keys, counts);
    running = 0;
    NEED(!pthread_join(thread, NULL));
  }
  NEED(counts[keys[0]] > 0);
  printf("%f %f %f\n", (double)batches[0] / batches[1], pauses / (TURNS * TURN), paused * 1e6 / pauses);
}
