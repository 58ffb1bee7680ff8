/* A part of libpmemobj.h: locks, and values that last for one run. */

/* The library knows a lock by its address, and never touches these bytes. */
typedef struct pmemmutex { uint64_t nvpmemobj_private[8]; } PMEMmutex;
typedef struct pmemrwlock { uint64_t nvpmemobj_private[8]; } PMEMrwlock;
typedef struct pmemcond { uint64_t nvpmemobj_private[8]; } PMEMcond;

int nvpmemobj_lock(void *lock, int shared, const struct timespec *deadline);
int nvpmemobj_trylock(void *lock, int shared);
int nvpmemobj_unlock(void *lock);
int nvpmemobj_reset(void *lock);
int nvpmemobj_wait(void *cond, void *mutex, const struct timespec *deadline);
int nvpmemobj_signal(void *cond, size_t most);
uint64_t nvpmemobj_run(PMEMobjpool *pop);

NVPMEMOBJ_INLINE void pmemobj_mutex_zero(PMEMobjpool *pop, PMEMmutex *mutexp) { (void)pop, nvpmemobj_reset(mutexp); }
NVPMEMOBJ_INLINE int pmemobj_mutex_lock(PMEMobjpool *pop, PMEMmutex *mutexp) { return (void)pop, nvpmemobj_lock(mutexp, 0, NULL); }
NVPMEMOBJ_INLINE int pmemobj_mutex_trylock(PMEMobjpool *pop, PMEMmutex *mutexp) { return (void)pop, nvpmemobj_trylock(mutexp, 0); }
NVPMEMOBJ_INLINE int pmemobj_mutex_unlock(PMEMobjpool *pop, PMEMmutex *mutexp) { return (void)pop, nvpmemobj_unlock(mutexp); }
NVPMEMOBJ_INLINE int pmemobj_mutex_timedlock(PMEMobjpool *pop, PMEMmutex *mutexp, const struct timespec *abs_timeout) {
  return (void)pop, nvpmemobj_lock(mutexp, 0, abs_timeout);
}

NVPMEMOBJ_INLINE void pmemobj_rwlock_zero(PMEMobjpool *pop, PMEMrwlock *rwlockp) { (void)pop, nvpmemobj_reset(rwlockp); }
NVPMEMOBJ_INLINE int pmemobj_rwlock_rdlock(PMEMobjpool *pop, PMEMrwlock *rwlockp) { return (void)pop, nvpmemobj_lock(rwlockp, 1, NULL); }
NVPMEMOBJ_INLINE int pmemobj_rwlock_wrlock(PMEMobjpool *pop, PMEMrwlock *rwlockp) { return (void)pop, nvpmemobj_lock(rwlockp, 0, NULL); }
NVPMEMOBJ_INLINE int pmemobj_rwlock_tryrdlock(PMEMobjpool *pop, PMEMrwlock *rwlockp) { return (void)pop, nvpmemobj_trylock(rwlockp, 1); }
NVPMEMOBJ_INLINE int pmemobj_rwlock_trywrlock(PMEMobjpool *pop, PMEMrwlock *rwlockp) { return (void)pop, nvpmemobj_trylock(rwlockp, 0); }
NVPMEMOBJ_INLINE int pmemobj_rwlock_unlock(PMEMobjpool *pop, PMEMrwlock *rwlockp) { return (void)pop, nvpmemobj_unlock(rwlockp); }
NVPMEMOBJ_INLINE int pmemobj_rwlock_timedrdlock(PMEMobjpool *pop, PMEMrwlock *rwlockp, const struct timespec *abs_timeout) {
  return (void)pop, nvpmemobj_lock(rwlockp, 1, abs_timeout);
}
NVPMEMOBJ_INLINE int pmemobj_rwlock_timedwrlock(PMEMobjpool *pop, PMEMrwlock *rwlockp, const struct timespec *abs_timeout) {
  return (void)pop, nvpmemobj_lock(rwlockp, 0, abs_timeout);
}

NVPMEMOBJ_INLINE void pmemobj_cond_zero(PMEMobjpool *pop, PMEMcond *condp) { (void)pop, nvpmemobj_reset(condp); }
NVPMEMOBJ_INLINE int pmemobj_cond_signal(PMEMobjpool *pop, PMEMcond *condp) { return (void)pop, nvpmemobj_signal(condp, 1); }
NVPMEMOBJ_INLINE int pmemobj_cond_broadcast(PMEMobjpool *pop, PMEMcond *condp) { return (void)pop, nvpmemobj_signal(condp, (size_t)-1); }
NVPMEMOBJ_INLINE int pmemobj_cond_wait(PMEMobjpool *pop, PMEMcond *condp, PMEMmutex *mutexp) { return (void)pop, nvpmemobj_wait(condp, mutexp, NULL); }
NVPMEMOBJ_INLINE int pmemobj_cond_timedwait(PMEMobjpool *pop, PMEMcond *condp, PMEMmutex *mutexp, const struct timespec *abs_timeout) {
  return (void)pop, nvpmemobj_wait(condp, mutexp, abs_timeout);
}

struct pmemvlt {
  uint64_t runid;
};
#define PMEMvlt(type) struct { struct pmemvlt vlt; type value; }

NVPMEMOBJ_INLINE void *pmemobj_volatile(PMEMobjpool *pop, struct pmemvlt *vlt, void *ptr, size_t size,
                                        int (*constr)(void *ptr, void *arg), void *arg) {
  uint64_t run = nvpmemobj_run(pop);
  (void)size;
  if (!run) return NULL;
  if (__atomic_load_n(&vlt->runid, __ATOMIC_ACQUIRE) == run) return ptr;
  if (nvpmemobj_lock(vlt, 0, NULL)) return NULL;
  if (vlt->runid != run) {
    if (constr(ptr, arg)) ptr = NULL;
    else __atomic_store_n(&vlt->runid, run, __ATOMIC_RELEASE);
  }
  nvpmemobj_unlock(vlt);
  return ptr;
}
