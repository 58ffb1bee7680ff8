/* A part of libpmemobj.h: transactions. */

enum pobj_tx_stage { TX_STAGE_NONE, TX_STAGE_WORK, TX_STAGE_ONCOMMIT, TX_STAGE_ONABORT, TX_STAGE_FINALLY, MAX_TX_STAGE };
enum pobj_tx_param { TX_PARAM_NONE, TX_PARAM_MUTEX, TX_PARAM_RWLOCK, TX_PARAM_CB };
enum pobj_tx_failure_behavior { POBJ_TX_FAILURE_ABORT, POBJ_TX_FAILURE_RETURN };
enum pobj_log_type { TX_LOG_TYPE_SNAPSHOT, TX_LOG_TYPE_INTENT };
typedef void (*pmemobj_tx_callback)(PMEMobjpool *pop, enum pobj_tx_stage stage, void *arg);

/* The names of before version 1.2. */
#define TX_LOCK_NONE TX_PARAM_NONE
#define TX_LOCK_MUTEX TX_PARAM_MUTEX
#define TX_LOCK_RWLOCK TX_PARAM_RWLOCK
#define TX_BEGIN_LOCK TX_BEGIN_PARAM

#define POBJ_XADD_NO_FLUSH ((uint64_t)2)
#define POBJ_XADD_NO_SNAPSHOT ((uint64_t)4)
#define POBJ_XADD_ASSUME_INITIALIZED ((uint64_t)8)
#define POBJ_XADD_NO_ABORT POBJ_XALLOC_NO_ABORT
#define POBJ_XFREE_NO_ABORT POBJ_XALLOC_NO_ABORT
#define POBJ_XLOCK_NO_ABORT POBJ_XALLOC_NO_ABORT
#define POBJ_XPUBLISH_NO_ABORT POBJ_XALLOC_NO_ABORT
#define POBJ_XLOG_APPEND_BUFFER_NO_ABORT POBJ_XALLOC_NO_ABORT

int nvpmemobj_tx_start(PMEMobjpool *pop, void *env);
int nvpmemobj_tx_listen(pmemobj_tx_callback callback, void *arg);
enum pobj_tx_stage pmemobj_tx_stage(void) NVPMEMOBJ_AS(tx_stage);
int pmemobj_tx_errno(void) NVPMEMOBJ_AS(tx_errno);
void pmemobj_tx_commit(void) NVPMEMOBJ_AS(tx_commit);
void pmemobj_tx_abort(int errnum) NVPMEMOBJ_AS(tx_abort);
void pmemobj_tx_process(void) NVPMEMOBJ_AS(tx_process);
int pmemobj_tx_end(void) NVPMEMOBJ_AS(tx_end);
int pmemobj_tx_xlock(enum pobj_tx_param type, void *lockp, uint64_t flags) NVPMEMOBJ_AS(tx_xlock);
int pmemobj_tx_xadd_range(PMEMoid oid, uint64_t off, size_t size, uint64_t flags) NVPMEMOBJ_AS(tx_xadd_range);
int pmemobj_tx_xadd_range_direct(const void *ptr, size_t size, uint64_t flags) NVPMEMOBJ_AS(tx_xadd_range_direct);
PMEMoid pmemobj_tx_xalloc(size_t size, uint64_t type_num, uint64_t flags) NVPMEMOBJ_AS(tx_xalloc);
PMEMoid pmemobj_tx_realloc(PMEMoid oid, size_t size, uint64_t type_num) NVPMEMOBJ_AS(tx_realloc);
int pmemobj_tx_xfree(PMEMoid oid, uint64_t flags) NVPMEMOBJ_AS(tx_xfree);
int pmemobj_tx_xpublish(struct pobj_action *actv, size_t actvcnt, uint64_t flags) NVPMEMOBJ_AS(tx_xpublish);
void pmemobj_tx_set_user_data(void *data) NVPMEMOBJ_AS(tx_set_user_data);
void *pmemobj_tx_get_user_data(void) NVPMEMOBJ_AS(tx_get_user_data);
void pmemobj_tx_set_failure_behavior(enum pobj_tx_failure_behavior behavior) NVPMEMOBJ_AS(tx_set_failure_behavior);
enum pobj_tx_failure_behavior pmemobj_tx_get_failure_behavior(void) NVPMEMOBJ_AS(tx_get_failure_behavior);

/* `env` is a jmp_buf, or NULL. */
NVPMEMOBJ_INLINE int pmemobj_tx_begin(PMEMobjpool *pop, void *env, ...) {
  int param, error = nvpmemobj_tx_start(pop, env);
  va_list params;
  va_start(params, env);
  while (!error && (param = va_arg(params, int)) != TX_PARAM_NONE) {
    if (param == TX_PARAM_CB) {
      pmemobj_tx_callback callback = va_arg(params, pmemobj_tx_callback);
      error = nvpmemobj_tx_listen(callback, va_arg(params, void *));
    } else {
      error = pmemobj_tx_xlock((enum pobj_tx_param)param, va_arg(params, void *), 0);
    }
  }
  va_end(params);
  if (error && pmemobj_tx_stage() == TX_STAGE_WORK) pmemobj_tx_abort(error);
  return error;
}

NVPMEMOBJ_INLINE int pmemobj_tx_lock(enum pobj_tx_param type, void *lockp) { return pmemobj_tx_xlock(type, lockp, 0); }
NVPMEMOBJ_INLINE int pmemobj_tx_add_range(PMEMoid oid, uint64_t off, size_t size) { return pmemobj_tx_xadd_range(oid, off, size, 0); }
NVPMEMOBJ_INLINE int pmemobj_tx_add_range_direct(const void *ptr, size_t size) { return pmemobj_tx_xadd_range_direct(ptr, size, 0); }
NVPMEMOBJ_INLINE PMEMoid pmemobj_tx_alloc(size_t size, uint64_t type_num) { return pmemobj_tx_xalloc(size, type_num, 0); }
NVPMEMOBJ_INLINE PMEMoid pmemobj_tx_zalloc(size_t size, uint64_t type_num) { return pmemobj_tx_alloc(size, type_num); }
NVPMEMOBJ_INLINE PMEMoid pmemobj_tx_zrealloc(PMEMoid oid, size_t size, uint64_t type_num) { return pmemobj_tx_realloc(oid, size, type_num); }
NVPMEMOBJ_INLINE int pmemobj_tx_free(PMEMoid oid) { return pmemobj_tx_xfree(oid, 0); }
NVPMEMOBJ_INLINE int pmemobj_tx_publish(struct pobj_action *actv, size_t actvcnt) { return pmemobj_tx_xpublish(actv, actvcnt, 0); }

NVPMEMOBJ_INLINE PMEMoid nvpmemobj_tx_duplicate(const void *s, size_t size, uint64_t type_num, uint64_t flags) {
  PMEMoid oid = pmemobj_tx_xalloc(size, type_num, flags);
  void *copy = pmemobj_direct(oid);
  if (copy && s) memcpy(copy, s, size);
  return oid;
}
NVPMEMOBJ_INLINE PMEMoid pmemobj_tx_xstrdup(const char *s, uint64_t type_num, uint64_t flags) { return nvpmemobj_tx_duplicate(s, nvpmemobj_narrow(s), type_num, flags); }
NVPMEMOBJ_INLINE PMEMoid pmemobj_tx_xwcsdup(const wchar_t *s, uint64_t type_num, uint64_t flags) { return nvpmemobj_tx_duplicate(s, nvpmemobj_wide(s), type_num, flags); }
NVPMEMOBJ_INLINE PMEMoid pmemobj_tx_strdup(const char *s, uint64_t type_num) { return pmemobj_tx_xstrdup(s, type_num, 0); }
NVPMEMOBJ_INLINE PMEMoid pmemobj_tx_wcsdup(const wchar_t *s, uint64_t type_num) { return pmemobj_tx_xwcsdup(s, type_num, 0); }

/* A transaction's undo is in ordinary memory, so it needs no space in the pool, and any buffer will do. */
NVPMEMOBJ_INLINE int pmemobj_tx_xlog_append_buffer(enum pobj_log_type type, void *addr, size_t size, uint64_t flags) {
  return (void)type, (void)size, pmemobj_tx_xadd_range_direct(addr, 0, flags);
}
NVPMEMOBJ_INLINE int pmemobj_tx_log_append_buffer(enum pobj_log_type type, void *addr, size_t size) { return pmemobj_tx_xlog_append_buffer(type, addr, size, 0); }
NVPMEMOBJ_INLINE int pmemobj_tx_log_auto_alloc(enum pobj_log_type type, int on_off) { return (void)type, (void)on_off, 0; }
NVPMEMOBJ_INLINE size_t pmemobj_tx_log_snapshots_max_size(size_t *sizes, size_t nsizes) { return (void)sizes, (void)nsizes, 64; }
NVPMEMOBJ_INLINE size_t pmemobj_tx_log_intents_max_size(size_t nintents) { return (void)nintents, 64; }

/* Each block is a case of one switch, in a loop over the stages. An abort comes back to the setjmp. */
#define TX_BEGIN_PARAM(pop, ...) NVPMEMOBJ_BEGIN(pop, __VA_ARGS__, TX_PARAM_NONE)
#define TX_BEGIN(pop) NVPMEMOBJ_BEGIN(pop, TX_PARAM_NONE)
#define TX_BEGIN_CB(pop, callback, ...) NVPMEMOBJ_BEGIN(pop, TX_PARAM_CB, callback, __VA_ARGS__, TX_PARAM_NONE)
#define NVPMEMOBJ_BEGIN(pop, ...)                                                      \
  {                                                                                    \
    jmp_buf nvpmemobj_env;                                                             \
    if (setjmp(nvpmemobj_env)) errno = pmemobj_tx_errno();                             \
    else pmemobj_tx_begin(pop, nvpmemobj_env, __VA_ARGS__);                            \
    for (; pmemobj_tx_stage() != TX_STAGE_NONE; pmemobj_tx_process())                  \
      switch ((int)pmemobj_tx_stage()) {                                               \
      default: NVPMEMOBJ_UNHANDLED; break;                                             \
      case TX_STAGE_WORK: {
#define TX_ONCOMMIT } break; case TX_STAGE_ONCOMMIT: {
#define TX_ONABORT } break; case TX_STAGE_ONABORT: {
#define TX_FINALLY } break; case TX_STAGE_FINALLY: {
#define TX_END } } pmemobj_tx_end(); }

#ifdef POBJ_TX_CRASH_ON_NO_ONABORT
#define NVPMEMOBJ_UNHANDLED if (pmemobj_tx_stage() == TX_STAGE_ONABORT) __builtin_abort()
#else
#define NVPMEMOBJ_UNHANDLED
#endif
