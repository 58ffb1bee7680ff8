/* Random changes to two lists, whose elements have their links in different places. */
#include "show.h"

static TOID(struct item) any(int other) {
  TOID(struct item) each, chosen = TOID_NULL(struct item);
  int seen = 0;
  if (other) { POBJ_LIST_FOREACH(each, &R->other_list, other_links) if (rand() % ++seen == 0) chosen = each; }
  else { POBJ_LIST_FOREACH(each, &R->list, links) if (rand() % ++seen == 0) chosen = each; }
  return chosen;
}

static void change(void *value) {
  TOID(struct item) near = any(0), other = any(1), item = any(0);
  size_t size = sizeof(struct item);
  switch (rand() % (TOID_IS_NULL(near) ? 4 : 14)) {
  case 0: POBJ_LIST_INSERT_NEW_HEAD(pop, &R->list, links, size, set_value, value); break;
  case 1: POBJ_LIST_INSERT_NEW_TAIL(pop, &R->list, links, size, set_value, value); break;
  case 2: POBJ_LIST_INSERT_NEW_AFTER(pop, &R->list, near, links, size, set_value, value); break;
  case 3: POBJ_LIST_INSERT_NEW_BEFORE(pop, &R->list, near, links, size, set_value, value); break;
  case 4: POBJ_LIST_REMOVE_FREE(pop, &R->list, near, links); break;
  case 5:
    POBJ_LIST_REMOVE(pop, &R->list, near, links);
    SHOW(TOID_IS_NULL(POBJ_LIST_NEXT(near, links)));
    if (rand() % 2) POBJ_LIST_INSERT_HEAD(pop, &R->list, near, links);
    else POBJ_LIST_INSERT_TAIL(pop, &R->list, near, links);
    break;
  case 6:
    POBJ_NEW(pop, &item, struct item, set_value, value);
    if (rand() % 2) POBJ_LIST_INSERT_AFTER(pop, &R->list, near, item, links);
    else POBJ_LIST_INSERT_BEFORE(pop, &R->list, near, item, links);
    break;
  case 7: POBJ_LIST_MOVE_ELEMENT_HEAD(pop, &R->list, &R->other_list, near, links, other_links); break;
  case 8: POBJ_LIST_MOVE_ELEMENT_AFTER(pop, &R->list, &R->other_list, other, near, links, other_links); break;
  case 9: POBJ_LIST_MOVE_ELEMENT_BEFORE(pop, &R->list, &R->list, near, item, links, links); break;
  case 10: POBJ_LIST_MOVE_ELEMENT_AFTER(pop, &R->list, &R->list, near, item, links, links); break;
  case 11: POBJ_LIST_MOVE_ELEMENT_TAIL(pop, &R->list, &R->list, near, links, links); break;
  case 12: SHOW_ERRNO(POBJ_LIST_INSERT_NEW_TAIL(pop, &R->list, links, size, set_value, (void *)-1).off); break;
  default: if (!TOID_IS_NULL(other)) POBJ_LIST_REMOVE_FREE(pop, &R->other_list, other, other_links);
  }
}

int main(void) {
  TOID(struct item) each;
  create();
  for (long round = 1; round <= 400; round++) {
    change((void *)round);
    if (round % 100 == 0) reopen();
    POBJ_LIST_FOREACH(each, &R->list, links) printf("%ld ", D_RO(each)->value);
    POBJ_LIST_FOREACH_REVERSE(each, &R->other_list, other_links) printf("<%ld ", D_RO(each)->value);
    SHOW(POBJ_LIST_EMPTY(&R->list));
  }
  SHOW(D_RO(POBJ_LIST_LAST(&R->list, links))->value);
  census();
  pmemobj_close(pop);
}
