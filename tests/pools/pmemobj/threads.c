/* Locks, conditions, and transactions in several threads. */
#include "show.h"

enum { THREADS = 4, ROUNDS = 300 };

static void transfer(long round) {
  TX_BEGIN_PARAM(pop, TX_PARAM_RWLOCK, &R->rwlock, TX_PARAM_NONE) {
    TX_SET(root, a, R->a + 1);
    D_RW(TX_ZNEW(struct item))->value = 1;
    TX_SET(root, b, R->b - 1);
    if (round % 3 == 0) pmemobj_tx_abort(0);
  } TX_END
}

static void *work(void *own) {
  for (long round = 0; round < ROUNDS; round++) {
    transfer(round);
    pmemobj_rwlock_rdlock(pop, &R->rwlock);
    if (R->a + R->b) puts("half a transaction");
    pmemobj_rwlock_unlock(pop, &R->rwlock);
    POBJ_LIST_INSERT_NEW_TAIL(pop, &R->list, links, sizeof(struct item), set_value, (void *)10000);
    /* The threads take turns. */
    pmemobj_mutex_lock(pop, &R->mutex);
    while (R->word % THREADS != (uintptr_t)own) pmemobj_cond_wait(pop, &R->cond, &R->mutex);
    R->word++;
    pmemobj_cond_broadcast(pop, &R->cond);
    pmemobj_mutex_unlock(pop, &R->mutex);
  }
  return NULL;
}

static void *find_held(void *unused) {
  struct timespec soon;
  clock_gettime(CLOCK_REALTIME, &soon);
  soon.tv_nsec = soon.tv_nsec < 990000000 ? soon.tv_nsec + 10000000 : soon.tv_nsec;
  SHOW(pmemobj_mutex_trylock(pop, &R->mutex));
  SHOW(pmemobj_mutex_timedlock(pop, &R->mutex, &soon));
  SHOW(pmemobj_rwlock_trywrlock(pop, &R->rwlock));
  SHOW(pmemobj_rwlock_timedwrlock(pop, &R->rwlock, &soon));
  SHOW(pmemobj_rwlock_timedrdlock(pop, &R->rwlock, &soon));
  SHOW(pmemobj_rwlock_unlock(pop, &R->rwlock));
  return unused;
}

static int count_up(void *ptr, void *arg) { return *(int *)ptr = ++*(int *)arg, 0; }

int main(void) {
  pthread_t threads[THREADS];
  struct timespec past = {1, 0};
  int calls = 0;
  create();
  for (uintptr_t i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, (void *)i);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  for (int run = 0; run < 2; run++) {
    SHOW(pmemobj_mutex_trylock(pop, &R->mutex));
    SHOW(pmemobj_rwlock_tryrdlock(pop, &R->rwlock));
    SHOW(pmemobj_cond_signal(pop, &R->cond));
    SHOW(pmemobj_cond_timedwait(pop, &R->cond, &R->mutex, &past));
    pthread_create(threads, NULL, find_held, NULL);
    pthread_join(*threads, NULL);
    for (int i = 0; i < 2; i++) SHOW(*(int *)pmemobj_volatile(pop, &R->once.vlt, &R->once.value, sizeof(int), count_up, &calls));
    /* With the locks held. */
    pmemobj_persist(pop, R, sizeof *R);
    reopen();
  }
  SHOW(pmemobj_mutex_lock(pop, &R->mutex));
  pmemobj_mutex_zero(pop, &R->mutex);
  SHOW(pmemobj_mutex_trylock(pop, &R->mutex));
  SHOW(R->word);
  census();
  pmemobj_close(pop);
}
