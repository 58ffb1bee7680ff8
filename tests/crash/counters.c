/* counters pool|space|path right|wrong|audit: keeps two counters equal, in a pool, a space, or a pool
 * of libpmemobj's. The wrong way commits them one by one. The audit also finds what was printed. */
#include <nvthreads-pmemobj/libpmemobj.h>
#include <petamem.h>
#include <stdio.h>
#include <stdlib.h>

enum { FAR = 1000, SIZE = (FAR + 1) * sizeof(long) };

static char kind;
static long *counters;
static pmo_pool *pool;
static PMEMobjpool *pop;

static void need(int condition) {
  if (!condition) exit((fprintf(stderr, "%s\n", nvthreads_errmsg()), 2));
}

static void commit(void) {
  if (kind == 'o') need(!pmo_psync(pool));
  else if (kind == 'p') need(!petamem_persist());
  else pmemobj_persist(pop, counters, SIZE);
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  kind = argv[1][1];
  if (kind == 'o') {
    need((pool = pmo_attach("pool", PMO_WRITE, NULL)) || (pool = pmo_create("pool", 0, 0600, NULL)));
    counters = pmo_direct(pmo_root(pool, SIZE));
  } else if (kind == 'p') {
    counters = petamem_malloc("counters", petamem_main_init(), SIZE);
  } else {
    need((pop = pmemobj_open("path", "")) || (pop = pmemobj_create("path", "", PMEMOBJ_MIN_POOL, 0600)));
    counters = pmemobj_direct(pmemobj_root(pop, SIZE));
  }
  need(counters != NULL);
  if (!strcmp(argv[2], "audit")) {
    long told = 0;
    for (FILE *output = fopen(getenv("CRASHTEST_OUTPUT"), "r"); fscanf(output, "%ld", &told) == 1;) continue;
    printf("counted %ld and %ld, told %ld\n", counters[0], counters[FAR], told);
    return counters[0] != counters[FAR] || counters[0] < told;
  }
  for (;;) {
    counters[0]++;
    if (!strcmp(argv[2], "wrong")) commit();
    counters[FAR]++;
    commit();
    printf("%ld\n", counters[0]);
    fflush(stdout);
  }
}
