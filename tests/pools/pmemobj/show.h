/* These programs are built against PMDK and against nvthreads, and must print the same. So they
 * print no offset, no usable size, and no order of iteration. They are also C++. */
#include <libpmemobj.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <wchar.h>

#define SHOW(value) printf("%s = %lld\n", #value, (long long)(value))
#define SHOW_ERRNO(value)                                   \
  do {                                                      \
    errno = 0;                                              \
    long long shown = (long long)(value);                   \
    printf("%s = %lld, errno %d\n", #value, shown, errno);  \
  } while (0)

POBJ_LAYOUT_BEGIN(test);
POBJ_LAYOUT_ROOT(test, struct root)
POBJ_LAYOUT_TOID(test, struct item);
POBJ_LAYOUT_TOID(test, char)
POBJ_LAYOUT_END(test)

struct item {
  long value;
  POBJ_LIST_ENTRY(struct item) links, other_links;
};

struct root {
  long a, b;
  uint64_t word;
  TOID(struct item) item;
  PMEMoid any;
  PMEMmutex mutex;
  PMEMrwlock rwlock;
  PMEMcond cond;
  PMEMvlt(int) once;
  POBJ_LIST_HEAD(items, struct item) list, other_list;
};

static PMEMobjpool *pop;
static TOID(struct root) root;
#define R D_RW(root)

static inline void use(PMEMobjpool *opened) {
  if (!(pop = opened)) exit((fprintf(stderr, "%s\n", pmemobj_errormsg()), 1));
  root = POBJ_ROOT(pop, struct root);
}

static inline void create(void) { use(pmemobj_create("pool", POBJ_LAYOUT_NAME(test), 16 << 20, 0644)); }
static inline void attach(void) { use(pmemobj_open("pool", POBJ_LAYOUT_NAME(test))); }
static inline void reopen(void) { pmemobj_close(pop), attach(); }

static inline int set_value(PMEMobjpool *pool, void *ptr, void *arg) {
  struct item *item = (struct item *)ptr;
  item->value = (long)arg;
  pmemobj_persist(pool, &item->value, sizeof item->value);
  return item->value < 0;
}

static inline void census(void) {
  long objects = 0, items = 0, sum = 0;
  PMEMoid oid;
  TOID(struct item) item;
  POBJ_FOREACH(pop, oid) objects++;
  POBJ_FOREACH_TYPE(pop, item) items++, sum += D_RO(item)->value;
  printf("a %ld, b %ld, %ld objects, %ld items of sum %ld\n", R->a, R->b, objects, items, sum);
}
