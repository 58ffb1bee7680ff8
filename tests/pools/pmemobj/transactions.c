/* Stages, nesting, callbacks, and steps that fail. */
#include "show.h"

#define STAGES(name)                                                                        \
  TX_ONCOMMIT { printf("%s commits\n", name); }                                             \
  TX_ONABORT { printf("%s aborts: %d, errno %d, a %ld\n", name, pmemobj_tx_errno(), errno, R->a); } \
  TX_FINALLY { printf("%s ends in stage %d\n", name, (int)pmemobj_tx_stage()); }            \
  TX_END
/* A transaction that changes `a`, and then takes these steps. */
#define TRY(...)                                                                            \
  do {                                                                                      \
    TX_BEGIN(pop) {                                                                         \
      TX_SET(root, a, R->a + 1);                                                            \
      __VA_ARGS__;                                                                          \
      puts("went on");                                                                      \
    } STAGES(#__VA_ARGS__)                                                                  \
    census();                                                                               \
  } while (0)

static void listen(PMEMobjpool *pool, enum pobj_tx_stage stage, void *arg) {
  (void)pool;
  printf("%s hears of stage %d\n", (const char *)arg, (int)stage);
}

static void inner(int error) {
  TX_BEGIN(pop) {
    TX_ADD_FIELD(root, b);
    R->b++;
    if (error) pmemobj_tx_abort(error);
  } STAGES("inner")
}

static void elsewhere(PMEMobjpool *other) {
  TX_BEGIN(other) { puts("in another pool"); } TX_END
}

static void allocation(void) {
  TRY(TX_SET(root, item, TX_ZNEW(struct item)), D_RW(R->item)->value = 5);
  TRY(D_RW(TX_NEW(struct item))->value = 6, pmemobj_tx_abort(0));
  TRY(TX_FREE(R->item), census(), SHOW(D_RO(R->item)->value), pmemobj_tx_abort(EIO));
  TRY(TX_FREE(TX_ZALLOC(char, 100000)), TX_FREE(TOID_NULL(char)), TX_ZNEW(char), census());
  TRY(TX_SET(root, item, TX_ZREALLOC(R->item, 70000)), SHOW(D_RO(R->item)[500].value));
  TRY(TX_SET(root, item, TX_REALLOC(R->item, 16)), pmemobj_tx_abort(0));
  SHOW(pmemobj_alloc_usable_size(R->item.oid) >= 70000);
  TRY(TX_SET(root, any, TX_STRDUP("text", 77)), puts((char *)pmemobj_direct(R->any)));
  TRY(TX_SET(root, any, pmemobj_tx_realloc(R->any, 900, 78)), SHOW(pmemobj_type_num(R->any)));
  TRY(TX_SET(root, any, pmemobj_tx_realloc(R->any, 0, 78)), SHOW(OID_IS_NULL(R->any)));
  TRY(SHOW(wcslen((wchar_t *)pmemobj_direct(TX_WCSDUP(L"wide", 3)))));
  TRY(TX_MEMSET(&R->b, 1, sizeof R->b), TX_MEMCPY(&R->a, &R->b, sizeof R->a), pmemobj_tx_abort(0));
  TRY(TX_ADD(root), R->b = 40, pmemobj_persist(pop, R, sizeof *R), pmemobj_tx_abort(0));
  TRY(POBJ_NEW(pop, NULL, struct item, set_value, (void *)100), pmemobj_tx_abort(0));
}

static void failures(void) {
  static long outside;
  static PMEMobjpool *other;
  other = pmemobj_create("other", NULL, PMEMOBJ_MIN_POOL, 0600);
  TRY(pmemobj_tx_alloc(0, 1));
  TRY(pmemobj_tx_alloc(1 << 30, 1));
  TRY(pmemobj_tx_alloc((size_t)-1, 1));
  TRY(TX_ADD_DIRECT(&outside));
  TRY(pmemobj_tx_add_range(root.oid, 0, 1 << 30));
  TRY(pmemobj_tx_add_range(pmemobj_root(other, 8), 0, 8));
  TRY(pmemobj_tx_free(pmemobj_root(other, 8)));
  TRY(TX_XADD(root, 1 << 20));
  TRY(TX_STRDUP(NULL, 1));
  TRY(elsewhere(other));
  TRY(SHOW_ERRNO(TX_XALLOC(char, 1 << 30, POBJ_XALLOC_NO_ABORT).oid.off));
  TRY(SHOW_ERRNO(TX_XADD_DIRECT(&outside, POBJ_XADD_NO_ABORT)));
  TRY(pmemobj_tx_set_failure_behavior(POBJ_TX_FAILURE_RETURN), SHOW(TX_ADD_DIRECT(&outside)));
  TRY(SHOW(pmemobj_tx_get_failure_behavior()));
  pmemobj_close(other);
}

static void levels(void) {
  static char name[] = "callback";
  TRY(inner(0), inner(0));
  TRY(inner(0), pmemobj_tx_abort(EDOM));
  TRY(inner(ERANGE));
  TRY(pmemobj_tx_set_user_data(name), puts((char *)pmemobj_tx_get_user_data()));
  TX_BEGIN_CB(pop, listen, name) { inner(0); } STAGES("outer")
  TX_BEGIN_CB(pop, listen, name, TX_PARAM_MUTEX, &R->mutex) { inner(EPERM); } STAGES("outer")
  SHOW(errno);
  TX_BEGIN_PARAM(pop, TX_PARAM_MUTEX, &R->mutex, TX_PARAM_RWLOCK, &R->rwlock, TX_PARAM_NONE) {
    TX_ADD(root);
    SHOW(pmemobj_tx_lock(TX_PARAM_MUTEX, &R->mutex));
    SHOW(pmemobj_mutex_trylock(pop, &R->mutex));
    SHOW(pmemobj_rwlock_tryrdlock(pop, &R->rwlock));
  } TX_END
  SHOW(pmemobj_mutex_trylock(pop, &R->mutex));
  SHOW(pmemobj_mutex_unlock(pop, &R->mutex));
}

static void without_macros(void) {
  for (int error = 0; error < 2; error++) {
    SHOW(pmemobj_tx_begin(pop, NULL, TX_PARAM_NONE));
    SHOW(pmemobj_tx_add_range(root.oid, 0, sizeof(long)));
    R->a = 1000 + error;
    if (error) SHOW(pmemobj_tx_alloc(0, 0).off);
    else pmemobj_tx_commit();
    SHOW(pmemobj_tx_stage());
    SHOW(pmemobj_tx_end());
    SHOW(pmemobj_tx_stage());
  }
}

int main(void) {
  create();
  allocation();
  failures();
  levels();
  without_macros();
  reopen();
  census();
  pmemobj_close(pop);
}
