/* What is left when a process ends in the middle of its work. */
#include "show.h"

static void die(void) { raise(SIGKILL); }
static int die_constructing(PMEMobjpool *pool, void *ptr, void *arg) { return set_value(pool, ptr, arg), die(), 0; }

static void persisted(void) {
  R->a = 1;
  pmemobj_persist(pop, &R->a, sizeof R->a);
  pmemobj_memset(pop, &R->b, 1, 1, PMEMOBJ_F_MEM_NODRAIN);
  pmemobj_drain(pop);
  die();
}

static void flushed_before_a_commit(void) {
  R->b = 2;
  pmemobj_flush(pop, &R->b, sizeof R->b);
  TX_BEGIN(pop) { TX_SET(root, a, 2); } TX_ONCOMMIT { die(); } TX_END
}

static void in_a_transaction(void) {
  TX_BEGIN_PARAM(pop, TX_PARAM_MUTEX, &R->mutex, TX_PARAM_NONE) {
    TX_SET(root, a, 99);
    set_value(pop, D_RW(TX_NEW(struct item)), (void *)99);
    R->b = 3;
    pmemobj_persist(pop, R, sizeof *R);
    POBJ_NEW(pop, &R->item, struct item, set_value, (void *)30);
    die();
  } TX_END
}

static void in_a_constructor(void) { POBJ_NEW(pop, &R->item, struct item, die_constructing, (void *)99); }

static void with_a_reservation(void) {
  struct pobj_action act;
  set_value(pop, D_RW(POBJ_RESERVE_NEW(pop, struct item, &act)), (void *)99);
  pmemobj_memcpy_persist(pop, &R->a, &R->b, sizeof R->a);
  die();
}

static void exit_without_a_flush(void) {
  R->b = 6;
  TX_BEGIN(pop) { TX_SET(root, a, 99), exit(0); } TX_END
}

int main(void) {
  void (*ends[])(void) = {persisted, flushed_before_a_commit, in_a_transaction, in_a_constructor,
                          with_a_reservation, exit_without_a_flush};
  create();
  for (size_t i = 0; i < sizeof ends / sizeof *ends; i++) {
    int status;
    pmemobj_close(pop);
    fflush(stdout);
    pid_t child = fork();
    if (!child) attach(), ends[i](), _exit(1);
    waitpid(child, &status, 0);
    attach();
    SHOW(status);
    SHOW(pmemobj_mutex_trylock(pop, &R->mutex));
    census();
  }
  SHOW(D_RO(R->item)->value);
  pmemobj_close(pop);
}
