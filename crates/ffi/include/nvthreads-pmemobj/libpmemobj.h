/* The API of libpmemobj 1.12 on the pools of nvthreads. Build with
 *
 *   cc program.c $(pkg-config --cflags --libs nvthreads-pmemobj)
 *
 * PMDK's manual pages describe the calls, and pmemobj.md in the docs of nvthreads lists what
 * differs. Names that begin with nvpmemobj_ or NVPMEMOBJ_ are not for direct use. */
#ifndef NVPMEMOBJ_H
#define NVPMEMOBJ_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/types.h>
#include <time.h>
#include <wchar.h>

#include "../pmo.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The library has each function under a name of its own, so that it can share a process with PMDK. */
#define NVPMEMOBJ_AS(name) __asm__("nvpmemobj_" #name)
#define NVPMEMOBJ_INLINE static __inline__

#define PMEMOBJ_MAJOR_VERSION 2
#define PMEMOBJ_MINOR_VERSION 4
#define PMEMOBJ_MIN_POOL ((size_t)8 << 20)
#define PMEMOBJ_MIN_PART ((size_t)2 << 20)
#define PMEMOBJ_MAX_LAYOUT ((size_t)1024)
#define PMEMOBJ_MAX_ALLOC_SIZE (((size_t)4 << 30) - ((size_t)1 << 20))

typedef struct pmemobjpool PMEMobjpool;
typedef struct pmemoid {
  uint64_t pool_uuid_lo, off;
} PMEMoid;
typedef int (*pmemobj_constr)(PMEMobjpool *pop, void *ptr, void *arg);

static const PMEMoid OID_NULL __attribute__((__unused__)) = {0, 0};
#define OID_IS_NULL(oid) ((oid).off == 0)
#define OID_EQUALS(a, b) ((a).off == (b).off && (a).pool_uuid_lo == (b).pool_uuid_lo)

/* Pools */

PMEMobjpool *pmemobj_create(const char *path, const char *layout, size_t poolsize, mode_t mode) NVPMEMOBJ_AS(create);
PMEMobjpool *pmemobj_open(const char *path, const char *layout) NVPMEMOBJ_AS(open);
void pmemobj_close(PMEMobjpool *pop) NVPMEMOBJ_AS(close);
int pmemobj_check(const char *path, const char *layout) NVPMEMOBJ_AS(check);
void pmemobj_set_user_data(PMEMobjpool *pop, void *data) NVPMEMOBJ_AS(set_user_data);
void *pmemobj_get_user_data(PMEMobjpool *pop) NVPMEMOBJ_AS(get_user_data);
PMEMoid pmemobj_root_construct(PMEMobjpool *pop, size_t size, pmemobj_constr constructor, void *arg) NVPMEMOBJ_AS(root_construct);
size_t pmemobj_root_size(PMEMobjpool *pop) NVPMEMOBJ_AS(root_size);
int nvpmemobj_control(const char *name);

NVPMEMOBJ_INLINE PMEMoid pmemobj_root(PMEMobjpool *pop, size_t size) { return pmemobj_root_construct(pop, size, NULL, NULL); }
NVPMEMOBJ_INLINE const char *pmemobj_errormsg(void) { return nvthreads_errmsg(); }
NVPMEMOBJ_INLINE const char *pmemobj_check_version(unsigned major_required, unsigned minor_required) {
  if (major_required == PMEMOBJ_MAJOR_VERSION && minor_required <= PMEMOBJ_MINOR_VERSION) return NULL;
  return "nvthreads has version 2.4 of the API of libpmemobj";
}
NVPMEMOBJ_INLINE int pmemobj_ctl_get(PMEMobjpool *pop, const char *name, void *arg) { return (void)pop, (void)arg, nvpmemobj_control(name); }
NVPMEMOBJ_INLINE int pmemobj_ctl_set(PMEMobjpool *pop, const char *name, void *arg) { return pmemobj_ctl_get(pop, name, arg); }
NVPMEMOBJ_INLINE int pmemobj_ctl_exec(PMEMobjpool *pop, const char *name, void *arg) { return pmemobj_ctl_get(pop, name, arg); }

/* Objects and their addresses */

PMEMobjpool *pmemobj_pool_by_oid(PMEMoid oid) NVPMEMOBJ_AS(pool_by_oid);
PMEMobjpool *pmemobj_pool_by_ptr(const void *addr) NVPMEMOBJ_AS(pool_by_ptr);
PMEMoid pmemobj_oid(const void *addr) NVPMEMOBJ_AS(oid);
uint64_t pmemobj_type_num(PMEMoid oid) NVPMEMOBJ_AS(type_num);
size_t pmemobj_alloc_usable_size(PMEMoid oid) NVPMEMOBJ_AS(alloc_usable_size);
PMEMoid pmemobj_first(PMEMobjpool *pop) NVPMEMOBJ_AS(first);
PMEMoid pmemobj_next(PMEMoid oid) NVPMEMOBJ_AS(next);

NVPMEMOBJ_INLINE char *nvpmemobj_within(const struct pmo_slot *slot, pmo_oid whole) {
  uint64_t count = __atomic_load_n(&slot->count, __ATOMIC_ACQUIRE);
  uint64_t index = whole - __atomic_load_n(&slot->first, __ATOMIC_ACQUIRE);
  return __builtin_expect(index < count, 1) ? __atomic_load_n(&slot->base, __ATOMIC_RELAXED) + index : NULL;
}

NVPMEMOBJ_INLINE void *pmemobj_direct(PMEMoid oid) {
  /* Most programs have one pool. With its slot at hand, a walk waits for no look-up in the table. */
  static const struct pmo_slot none = {0, 0, NULL, NULL}, *usual = &none;
  const struct pmo_slot *slot = __atomic_load_n(&usual, __ATOMIC_RELAXED);
  pmo_oid whole = (oid.pool_uuid_lo << 32) + oid.off;
  char *found = nvpmemobj_within(slot, whole);
  if (__builtin_expect(found != NULL, 1) || !oid.off) return found;
  if (!__atomic_load_n(&slot->count, __ATOMIC_RELAXED)) __atomic_store_n(&usual, pmo_slot_of(whole), __ATOMIC_RELAXED);
  if ((found = nvpmemobj_within(pmo_slot_of(whole), whole))) return found;
  found = (char *)pmemobj_pool_by_oid(oid);
  return found ? found + oid.off : NULL;
}

/* Flushes */

#define PMEMOBJ_F_MEM_NODRAIN 1u
#define PMEMOBJ_F_MEM_NONTEMPORAL 2u
#define PMEMOBJ_F_MEM_TEMPORAL 4u
#define PMEMOBJ_F_MEM_WC 8u
#define PMEMOBJ_F_MEM_WB 16u
#define PMEMOBJ_F_MEM_NOFLUSH 32u
#define PMEMOBJ_F_RELAXED 0x80000000u

void pmemobj_persist(PMEMobjpool *pop, const void *addr, size_t len) NVPMEMOBJ_AS(persist);
void pmemobj_flush(PMEMobjpool *pop, const void *addr, size_t len) NVPMEMOBJ_AS(flush);
void pmemobj_drain(PMEMobjpool *pop) NVPMEMOBJ_AS(drain);
int pmemobj_xpersist(PMEMobjpool *pop, const void *addr, size_t len, unsigned flags) NVPMEMOBJ_AS(xpersist);
int pmemobj_xflush(PMEMobjpool *pop, const void *addr, size_t len, unsigned flags) NVPMEMOBJ_AS(xflush);

NVPMEMOBJ_INLINE void *nvpmemobj_stored(PMEMobjpool *pop, void *dest, size_t len, unsigned flags) {
  if (!(flags & PMEMOBJ_F_MEM_NOFLUSH)) (flags & PMEMOBJ_F_MEM_NODRAIN ? pmemobj_flush : pmemobj_persist)(pop, dest, len);
  return dest;
}
NVPMEMOBJ_INLINE void *pmemobj_memmove(PMEMobjpool *pop, void *dest, const void *src, size_t len, unsigned flags) {
  return nvpmemobj_stored(pop, memmove(dest, src, len), len, flags);
}
NVPMEMOBJ_INLINE void *pmemobj_memcpy(PMEMobjpool *pop, void *dest, const void *src, size_t len, unsigned flags) {
  return pmemobj_memmove(pop, dest, src, len, flags);
}
NVPMEMOBJ_INLINE void *pmemobj_memset(PMEMobjpool *pop, void *dest, int c, size_t len, unsigned flags) {
  return nvpmemobj_stored(pop, memset(dest, c, len), len, flags);
}
NVPMEMOBJ_INLINE void *pmemobj_memcpy_persist(PMEMobjpool *pop, void *dest, const void *src, size_t len) { return pmemobj_memcpy(pop, dest, src, len, 0); }
NVPMEMOBJ_INLINE void *pmemobj_memset_persist(PMEMobjpool *pop, void *dest, int c, size_t len) { return pmemobj_memset(pop, dest, c, len, 0); }

/* Atomic allocation. Every new object is zeroed, whatever the flags say. */

#define POBJ_XALLOC_ZERO ((uint64_t)1)
#define POBJ_XALLOC_NO_FLUSH ((uint64_t)2)
#define POBJ_XALLOC_NO_ABORT ((uint64_t)16)
#define POBJ_FLAG_ZERO POBJ_XALLOC_ZERO
#define POBJ_FLAG_NO_FLUSH POBJ_XALLOC_NO_FLUSH
#define POBJ_FLAG_TX_NO_ABORT POBJ_XALLOC_NO_ABORT
#define POBJ_CLASS_ID(id) ((uint64_t)(id) << 48)
#define POBJ_ARENA_ID(id) ((uint64_t)(id) << 32)

int pmemobj_xalloc(PMEMobjpool *pop, PMEMoid *oidp, size_t size, uint64_t type_num, uint64_t flags,
                   pmemobj_constr constructor, void *arg) NVPMEMOBJ_AS(xalloc);
int pmemobj_realloc(PMEMobjpool *pop, PMEMoid *oidp, size_t size, uint64_t type_num) NVPMEMOBJ_AS(realloc);
void pmemobj_free(PMEMoid *oidp) NVPMEMOBJ_AS(free);

NVPMEMOBJ_INLINE int pmemobj_alloc(PMEMobjpool *pop, PMEMoid *oidp, size_t size, uint64_t type_num, pmemobj_constr constructor, void *arg) {
  return pmemobj_xalloc(pop, oidp, size, type_num, 0, constructor, arg);
}
NVPMEMOBJ_INLINE int pmemobj_zalloc(PMEMobjpool *pop, PMEMoid *oidp, size_t size, uint64_t type_num) { return pmemobj_alloc(pop, oidp, size, type_num, NULL, NULL); }
NVPMEMOBJ_INLINE int pmemobj_zrealloc(PMEMobjpool *pop, PMEMoid *oidp, size_t size, uint64_t type_num) { return pmemobj_realloc(pop, oidp, size, type_num); }

/* The bytes of a string, with its end. A null one has none, and no object can have size 0. */
struct nvpmemobj_text {
  const void *start;
  size_t size;
};
NVPMEMOBJ_INLINE size_t nvpmemobj_narrow(const char *s) { return s ? strlen(s) + 1 : 0; }
NVPMEMOBJ_INLINE size_t nvpmemobj_wide(const wchar_t *s) { return s ? (wcslen(s) + 1) * sizeof *s : 0; }
NVPMEMOBJ_INLINE int nvpmemobj_copy_text(PMEMobjpool *pop, void *ptr, void *arg) {
  const struct nvpmemobj_text *text = (const struct nvpmemobj_text *)arg;
  return (void)pop, memcpy(ptr, text->start, text->size), 0;
}
NVPMEMOBJ_INLINE int nvpmemobj_duplicate(PMEMobjpool *pop, PMEMoid *oidp, const void *s, size_t size, uint64_t type_num) {
  struct nvpmemobj_text text = {s, size};
  return pmemobj_alloc(pop, oidp, size, type_num, nvpmemobj_copy_text, &text);
}
NVPMEMOBJ_INLINE int pmemobj_strdup(PMEMobjpool *pop, PMEMoid *oidp, const char *s, uint64_t type_num) { return nvpmemobj_duplicate(pop, oidp, s, nvpmemobj_narrow(s), type_num); }
NVPMEMOBJ_INLINE int pmemobj_wcsdup(PMEMobjpool *pop, PMEMoid *oidp, const wchar_t *s, uint64_t type_num) { return nvpmemobj_duplicate(pop, oidp, s, nvpmemobj_wide(s), type_num); }

struct pobj_defrag_result {
  size_t total, relocated;
};
NVPMEMOBJ_INLINE int pmemobj_defrag(PMEMobjpool *pop, PMEMoid **oidv, size_t oidcnt, struct pobj_defrag_result *result) {
  if (result) result->total = result->relocated = 0;
  return (void)pop, (void)oidv, (void)oidcnt, nvpmemobj_control("pmemobj_defrag");
}

/* Atomic lists */

#define POBJ_LIST_DEST_HEAD 1
#define POBJ_LIST_DEST_TAIL 0
#define POBJ_LIST_DEST_BEFORE 1
#define POBJ_LIST_DEST_AFTER 0

int pmemobj_list_insert(PMEMobjpool *pop, size_t pe_offset, void *head, PMEMoid dest, int before, PMEMoid oid) NVPMEMOBJ_AS(list_insert);
PMEMoid pmemobj_list_insert_new(PMEMobjpool *pop, size_t pe_offset, void *head, PMEMoid dest, int before, size_t size,
                                uint64_t type_num, pmemobj_constr constructor, void *arg) NVPMEMOBJ_AS(list_insert_new);
int pmemobj_list_remove(PMEMobjpool *pop, size_t pe_offset, void *head, PMEMoid oid, int also_free) NVPMEMOBJ_AS(list_remove);
int pmemobj_list_move(PMEMobjpool *pop, size_t pe_old_offset, void *head_old, size_t pe_new_offset, void *head_new,
                      PMEMoid dest, int before, PMEMoid oid) NVPMEMOBJ_AS(list_move);

/* Actions */

struct pobj_action {
  uint64_t nvpmemobj_private[16];
};

PMEMoid pmemobj_xreserve(PMEMobjpool *pop, struct pobj_action *act, size_t size, uint64_t type_num, uint64_t flags) NVPMEMOBJ_AS(xreserve);
void pmemobj_defer_free(PMEMobjpool *pop, PMEMoid oid, struct pobj_action *act) NVPMEMOBJ_AS(defer_free);
void pmemobj_set_value(PMEMobjpool *pop, struct pobj_action *act, uint64_t *ptr, uint64_t value) NVPMEMOBJ_AS(set_value);
int pmemobj_publish(PMEMobjpool *pop, struct pobj_action *actv, size_t actvcnt) NVPMEMOBJ_AS(publish);
void pmemobj_cancel(PMEMobjpool *pop, struct pobj_action *actv, size_t actvcnt) NVPMEMOBJ_AS(cancel);

NVPMEMOBJ_INLINE PMEMoid pmemobj_reserve(PMEMobjpool *pop, struct pobj_action *act, size_t size, uint64_t type_num) { return pmemobj_xreserve(pop, act, size, type_num, 0); }

#include "nvpmemobj_locks.h"
#include "nvpmemobj_transactions.h"

#ifdef __cplusplus
}
#endif

#include "nvpmemobj_types.h"

#endif
