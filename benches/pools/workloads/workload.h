/* WORKLOAD fill|COUNT: makes and fills the pool `pool`, or runs that many transactions on it, and
 * prints the microseconds for each and a digest of the data. Built against PMDK and against us. */
#include <libpmemobj.h>
#include <stdio.h>
#include <stdlib.h>

static PMEMobjpool *pop;
static uint64_t state = 1;

static inline uint64_t below(uint64_t bound) {
  return ((state = state * 6364136223846793005 + 1442695040888963407) >> 24) % bound;
}

static void fill(void);
/* Called inside the transaction. */
static void operate(void);
static uint64_t digest(void);

static void transact(void (*work)(void)) {
  TX_BEGIN(pop) { work(); }
  TX_ONABORT { if (pmemobj_tx_errno() != ECANCELED) exit((fprintf(stderr, "%s\n", pmemobj_errormsg()), 1)); }
  TX_END
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
  int count = argc > 1 ? atoi(argv[1]) : 0;
  pop = count ? pmemobj_open("pool", "") : pmemobj_create("pool", "", 128 << 20, 0600);
  if (!pop) return fprintf(stderr, "%s\n", pmemobj_errormsg()), 1;
  if (count) {
    state = 2;
    double start = seconds();
    for (int i = 0; i < count; i++) transact(operate);
    double took = seconds() - start;
    printf("%f %u\n", took * 1e6 / count, (unsigned)digest());
  } else {
    fill();
  }
  pmemobj_close(pop);
}
