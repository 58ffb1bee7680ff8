/* visit PATH [SIZE]: counts a visit in a pool, which it makes if there is a size. With "control" or
 * "class" for the size, it asks for what only PMDK has. */
#include <libpmemobj/base.h>
#include <libpmemobj/pool_base.h>
#include <libpmemobj/atomic_base.h>
#include <libpmemobj/ctl.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
  const char *word = argc > 2 ? argv[2] : "open";
  PMEMobjpool *pop = *word <= '9' ? pmemobj_create(argv[1], "", atoll(word), 0600) : pmemobj_open(argv[1], "");
  int on = 1;
  if (!pop || (!strcmp(word, "control") && pmemobj_ctl_set(pop, "stats.enabled", &on)) ||
      (!strcmp(word, "class") && pmemobj_xalloc(pop, NULL, 8, 0, POBJ_CLASS_ID(200), NULL, NULL)))
    return fprintf(stderr, "%s: %s\n", strerror(errno), pmemobj_errormsg()), 1;
  long *visits = (long *)pmemobj_direct(pmemobj_root(pop, sizeof *visits));
  printf("%ld\n", ++*visits);
  pmemobj_close(pop);
}
