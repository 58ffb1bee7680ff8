/* Pools, roots, typed ids, and the calls that are atomic by themselves. */
#include "show.h"

#include <fcntl.h>

TOID_DECLARE(long, 1000);

static void pools(void) {
  static char too_long[PMEMOBJ_MAX_LAYOUT + 1];
  memset(too_long, 'x', PMEMOBJ_MAX_LAYOUT);
  SHOW_ERRNO(pmemobj_open("pool", NULL));
  SHOW_ERRNO(pmemobj_create("pool", NULL, 1 << 20, 0600));
  SHOW_ERRNO(pmemobj_create("pool", NULL, 0, 0600));
  SHOW_ERRNO(pmemobj_create("pool", too_long, PMEMOBJ_MIN_POOL, 0600));
  SHOW_ERRNO(pmemobj_create("absent/pool", NULL, PMEMOBJ_MIN_POOL, 0600));
  SHOW(access("pool", F_OK));
  create();
  SHOW_ERRNO(pmemobj_create("pool", NULL, PMEMOBJ_MIN_POOL, 0600));
  SHOW_ERRNO(pmemobj_open("pool", NULL));
  pmemobj_set_user_data(pop, too_long);
  SHOW(pmemobj_get_user_data(pop) == too_long);
  SHOW(pmemobj_pool_by_oid(root.oid) == pop && pmemobj_pool_by_ptr(R) == pop);
  SHOW((char *)pop + root.oid.off == (char *)R && OID_EQUALS(pmemobj_oid(R), root.oid));
  SHOW(!pmemobj_pool_by_ptr(too_long) && !pmemobj_pool_by_oid(OID_NULL) && !pmemobj_oid(too_long).off);
  pmemobj_close(pop);
  SHOW(!D_RO(root) && !pmemobj_direct(OID_NULL));
  SHOW_ERRNO(pmemobj_open("pool", "another"));
  SHOW(pmemobj_check("pool", "test"));
  SHOW_ERRNO(pmemobj_check("pool", "another"));
  SHOW(!pmemobj_check_version(PMEMOBJ_MAJOR_VERSION, PMEMOBJ_MINOR_VERSION) && pmemobj_check_version(9, 0));
}

static void roots(void) {
  int file = open("blank", O_RDWR | O_CREAT, 0600);
  SHOW(ftruncate(file, PMEMOBJ_MIN_POOL) | close(file));
  pop = pmemobj_create("blank", "", 0, 0600);
  SHOW(pmemobj_root_size(pop));
  SHOW_ERRNO(pmemobj_root(pop, 0).off);
  SHOW_ERRNO(pmemobj_root_construct(pop, 10, set_value, (void *)-1).off);
  SHOW(*(long *)pmemobj_direct(pmemobj_root_construct(pop, 10, set_value, (void *)4)));
  SHOW_ERRNO(pmemobj_root(pop, 1 << 30).off);
  long *grown = (long *)pmemobj_direct(pmemobj_root(pop, 100001));
  SHOW(grown[0] + grown[12000]);
  SHOW(pmemobj_direct(pmemobj_root(pop, 5)) == grown && OID_IS_NULL(pmemobj_first(pop)));
  SHOW(pmemobj_root_size(pop));
  pmemobj_close(pop);
}

static void allocation(void) {
  TOID(struct item) item, next;
  TOID(long) number;
  PMEMoid oid, after;
  SHOW(TOID_TYPE_NUM(struct root) + 10 * TOID_TYPE_NUM(struct item) + 100 * TOID_TYPE_NUM(char));
  SHOW(POBJ_LAYOUT_TYPES_NUM(test));
  SHOW(sizeof(struct root));
  SHOW(POBJ_NEW(pop, &R->item, struct item, set_value, (void *)7));
  SHOW_ERRNO(POBJ_NEW(pop, &R->item, struct item, set_value, (void *)-1));
  SHOW_ERRNO(pmemobj_zalloc(pop, &oid, 0, 0));
  SHOW_ERRNO(pmemobj_zalloc(pop, &oid, 1 << 30, 0));
  SHOW(TOID_VALID(R->item) && OID_INSTANCEOF(R->item.oid, struct item));
  SHOW(POBJ_ZNEW(pop, &number, long));
  SHOW(POBJ_ZREALLOC(pop, &number, long, 80000));
  SHOW(D_RO(number)[9999] + pmemobj_type_num(number.oid) + TOID_TYPE_NUM_OF(number));
  SHOW(TOID_EQUALS(POBJ_FIRST(pop, long), number) && TOID_IS_NULL(POBJ_NEXT(number)));
  SHOW(pmemobj_strdup(pop, &R->any, "a string", UINT64_MAX));
  SHOW(pmemobj_wcsdup(pop, &oid, L"wide", 9));
  for (long i = 1; i <= 700; i++) pmemobj_alloc(pop, NULL, 80 + i, i % 2 ? 1 : 2000 + i, set_value, (void *)i);
  TOID_ASSIGN(item, R->item.oid);
  SHOW(POBJ_REALLOC(pop, &item, struct item, 5000));
  R->item = item;
  reopen();
  census();
  printf("%s %d\n", (char *)pmemobj_direct(R->any), pmemobj_type_num(R->any) == UINT64_MAX);
  POBJ_FREE(&R->item);
  POBJ_FREE(&R->item);
  SHOW(pmemobj_realloc(pop, &R->any, 0, 0));
  SHOW(TOID_IS_NULL(R->item) && OID_IS_NULL(R->any));
  POBJ_FOREACH_SAFE_TYPE(pop, item, next) if (D_RO(item)->value % 3) POBJ_FREE(&item);
  census();
  POBJ_FOREACH_SAFE(pop, oid, after) pmemobj_free(&oid);
  census();
}

static void actions(void) {
  static struct pobj_action act[4];
  TOID(struct item) item = POBJ_RESERVE_NEW(pop, struct item, &act[0]);
  set_value(pop, D_RW(item), (void *)11);
  pmemobj_set_value(pop, &act[1], &R->word, 12);
  census();
  SHOW(R->word);
  SHOW(pmemobj_publish(pop, act, 2));
  SHOW(R->word);
  pmemobj_defer_free(pop, item.oid, &act[0]);
  POBJ_XRESERVE_ALLOC(pop, char, 50000, &act[1], POBJ_XALLOC_ZERO);
  pmemobj_cancel(pop, act, 2);
  census();
  pmemobj_defer_free(pop, item.oid, &act[0]);
  set_value(pop, D_RW(POBJ_RESERVE_NEW(pop, struct item, &act[1])), (void *)13);
  TX_BEGIN(pop) { pmemobj_tx_publish(act, 2); } TX_END
  POBJ_RESERVE_NEW(pop, char, &act[0]);
  TX_BEGIN(pop) { pmemobj_tx_publish(act, 1), pmemobj_tx_abort(0); } TX_END
  POBJ_RESERVE_NEW(pop, char, &act[0]);
  reopen();
  census();
}

int main(void) {
  pools();
  roots();
  attach();
  allocation();
  actions();
  pmemobj_close(pop);
}
