/* Pools: named heaps of objects that outlive their programs. Link with -lnvthreads.
 *
 * Pools live in $PMO_HOME, by default ~/.local/share/nvthreads/pools. Objects refer to each other
 * by ObjectID, because a pool has another address each time it is attached.
 * Any thread may make any call. A forked child has none of its parent's pools attached.
 * A failure is NULL, 0 (for an ObjectID) or -1, with errno set and a sentence in
 * nvthreads_errmsg(). pmo_short.h has the same calls under the names that the papers use. */
#ifndef PMO_H
#define PMO_H

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pmo_pool pmo_pool;

/* pool id << 32 | offset; 0 is null. Add to one to name a byte inside its object. */
typedef uint64_t pmo_oid;

enum {
  PMO_NONE = 0,
  PMO_READ = 1,
  PMO_WRITE = 2,        /* includes reading */
  PMO_GUARDED = 4,      /* closed to each thread until it calls pmo_setperm */
  PMO_PROCESS_WIDE = 8, /* with PMO_GUARDED: open to all threads while any has it open */
  PMO_NO_VERIFY = 16,   /* attach without reading every page; an encrypted pool still does */
  PMO_FOLLOW = 32       /* for pmo_attach: read beside the writer; see pmo_refresh */
};

#define PMO_KEY_SIZE 32

/* Set struct_size to sizeof(struct pmo_options), and zero what you do not need. */
struct pmo_options {
  size_t struct_size;
  size_t size;     /* where the pool starts; it grows by itself */
  size_t limit;    /* where it stops, and the addresses that it takes; 0 for 4 GiB, the most */
  const void *key; /* PMO_KEY_SIZE bytes, or NULL for no encryption */
  mode_t mode;     /* as for chmod; no umask applies */
  int flags;       /* 0, or PMO_GUARDED with or without PMO_PROCESS_WIDE */
};

/* Makes a pool, and returns it attached for writing. EEXIST: the name is taken. */
pmo_pool *pmo_create(const char *name, size_t size, mode_t mode, const void *key);
pmo_pool *pmo_create_with(const char *name, const struct pmo_options *options);

/* One process writes or many read. Within a process, attaching again gives the same handle, and
 * each attach needs its detach.
 * ENOENT: no such pool. EBUSY: a conflict. EACCES: no permission, or a wrong key. EBADMSG: damage.
 * EEXIST: it is a copy that still has the id of its original. ENOTSUP: PMO_GUARDED alone, where
 * threads cannot have rights of their own. All attaches in a process must agree on guarding. */
pmo_pool *pmo_attach(const char *name, int access, const void *key);
pmo_pool *pmo_attach_oid(pmo_oid oid, int access, const void *key);

/* A pool that is attached with PMO_FOLLOW is a read-only copy of one commit, in this process's
 * memory, and its writer never waits for it. This brings the copy up to the last commit, at the same
 * addresses. No other thread may read the pool meanwhile. For any other pool it does nothing. */
int pmo_refresh(pmo_pool *pool);

/* The attached pool that an ObjectID names. This attaches nothing, and needs no detach. */
pmo_pool *pmo_pool_of(pmo_oid oid);

/* Makes all stores into the pool durable, all or none, with one sync. Stores that belong to a
 * transaction that is still open are left out. */
int pmo_psync(pmo_pool *pool);

/* Drops what came after the last psync or commit. EBUSY: a transaction on the pool is open. */
int pmo_detach(pmo_pool *pool);

/* Opens a guarded pool to the calling thread for PMO_READ or PMO_WRITE, or closes it with PMO_NONE.
 * A new thread has no rights, and a thread's rights end with it. Any other access is reported on
 * stderr and raises SIGSEGV. pmo_realloc, pmo_free and pmo_tx_add need the pool open for writing
 * (else EACCES); the other calls also work on a closed one. Not for signal handlers.
 * EACCES: more than the attach allows. EINVAL: the pool is not guarded. */
int pmo_setperm(pmo_pool *pool, int access);

/* Deletes a pool that nobody has attached. Its id is never given again. */
int pmo_destroy(const char *name);

/* The pool's root object, made zeroed and durable at once if there is none. A larger size than
 * before moves it to a new ObjectID. Size 0 only asks. */
pmo_oid pmo_root(pmo_pool *pool, size_t size);

/* New objects, and the new part of a grown one, are zeroed and aligned to 16 bytes.
 * In a transaction, these calls are a part of it. Outside one, they are durable at the next psync;
 * a transaction that commits before that also keeps the new objects, as zeros.
 * ENOMEM: the pool is at its limit. EINVAL: size 0, or no live object, as after a double free. */
pmo_oid pmo_alloc(pmo_pool *pool, size_t size);
pmo_oid pmo_realloc(pmo_oid oid, size_t size);
int pmo_free(pmo_oid oid);

/* The ObjectID of an address in an attached pool. */
pmo_oid pmo_oid_of(const void *address);

/* The address for an ObjectID, valid until its pool is detached. An unattached pool is attached
 * for reading, if the caller is allowed and no key is needed. The ObjectID must lie within its
 * pool, but whether its object is still live is not checked. */
void *pmo_direct(pmo_oid oid);

/* Like pmo_direct, for PMO_READ or PMO_WRITE. A pool that was only followed for reading becomes
 * writable, at the same address; one that was attached with PMO_READ does not (EACCES). */
void *pmo_check_direct(pmo_oid oid, int access);

/* 0 if pmo_check_direct would be allowed. Attaches nothing. */
int pmo_check(pmo_oid oid, int access);

/* Like pmo_check_direct, and also checks that the `length` bytes from `oid` on lie within one live
 * object, to the byte. EINVAL: they overrun it, or it was freed and its space not yet reused. */
void *pmo_guard(pmo_oid oid, size_t length, int access);

/* The address in a snapshot or a copied pool for an ObjectID that names it or its original. */
void *pmo_direct_in(pmo_pool *pool, pmo_oid oid);

/* A transaction belongs to its thread, and is atomic over all pools of one PMO_HOME that it
 * changes. Add each range before storing into it; objects that it allocates need no adding.
 * It takes no locks: keep threads apart as you would in ordinary memory.
 * Each begin needs one commit or abort. Only the outermost commit commits, and if it fails, it
 * aborts. An abort at any level undoes everything; the levels around it then get ECANCELED. */
int pmo_tx_begin(void);
int pmo_tx_add(pmo_oid oid, size_t length);
int pmo_tx_commit(void);
int pmo_tx_abort(void);

/* Like pmo_tx_begin, but if a step fails before this level ends, the next pmo_tx_commit aborts, and
 * fails with ECANCELED and the step's message. Steps are pmo_tx_add and the calls that allocate, free,
 * type or pin. Later steps still work, so the stores that they add are undone too. */
int pmo_tx_begin_strict(void);

/* Locks to keep in objects, in place of pthread's: one of those that is stored as held stays held in
 * the next run. These are known by their addresses, and their bytes mean nothing. So they need no
 * initializing, no commit or abort changes them, and they are free whenever their pool is attached.
 * EDEADLK: the caller holds it. EBUSY: pmo_mutex_trylock finds it held. EPERM: nobody holds it. */
typedef struct { uint64_t unused; } pmo_mutex;
typedef struct { uint64_t unused; } pmo_rwlock;
typedef struct { uint64_t unused; } pmo_cond;
struct timespec;

int pmo_mutex_lock(pmo_mutex *mutex);
int pmo_mutex_trylock(pmo_mutex *mutex);
int pmo_mutex_unlock(pmo_mutex *mutex);
int pmo_rwlock_rdlock(pmo_rwlock *lock);
int pmo_rwlock_wrlock(pmo_rwlock *lock);
int pmo_rwlock_unlock(pmo_rwlock *lock);

/* The deadline is by CLOCK_REALTIME, or NULL for none. After ETIMEDOUT the mutex is held again too. */
int pmo_cond_wait(pmo_cond *condition, pmo_mutex *mutex, const struct timespec *deadline);
int pmo_cond_signal(pmo_cond *condition);
int pmo_cond_broadcast(pmo_cond *condition);

/* Saves the pool's last psync or commit as a read-only pool of this name, with the same key. Other
 * threads may go on committing. Walk it with pmo_direct_in, and delete it with pmo_destroy.
 * EEXIST: the name is taken. */
int pmo_snapshot(pmo_pool *pool, const char *name);

/* Returns how many snapshots the named pool has. Unless `visit` is NULL, it is called with the name
 * of each, the oldest first. */
int pmo_snapshots(const char *name, void (*visit)(const char *snapshot, void *argument),
                  void *argument);

/* Gives the named pool the contents of one of its snapshots, all or none, and keeps the snapshot.
 * A pool that was destroyed is made again, with its old id. EBUSY: someone has it attached. */
int pmo_rollback(const char *name, const char *snapshot, const void *key);

/* A type says where its objects hold ObjectIDs. Only objects with a type are ever moved. 0 is none. */
typedef uint64_t pmo_type;

/* Stores in the pool that there are ObjectIDs, or zeros, at these `count` byte offsets. In a longer
 * object they repeat every `size` bytes, as in an array; with size 0 they do not. The same
 * arguments always give the same type. Each ObjectID must name a byte of its object, not its end. */
pmo_type pmo_register_type(pmo_pool *pool, size_t size, const size_t *offsets, size_t count);

/* Like pmo_alloc. pmo_realloc keeps the type. EINVAL: it is not registered in this pool. */
pmo_oid pmo_alloc_typed(pmo_pool *pool, pmo_type type, size_t size);

/* These are stored with the object, as a part of the transaction or else at the next psync.
 * A pinned object is neither moved nor collected. Pins do not nest. */
int pmo_set_type(pmo_oid oid, pmo_type type);
int pmo_pin(pmo_oid oid);
int pmo_unpin(pmo_oid oid);

/* Does a psync, moves objects together, patches the ObjectIDs that refer to them, and gives all
 * free pages back to the file system. A crash at any moment loses nothing.
 * An object moves only if it has a type, is neither pinned nor the root, and is referred to by
 * fields that types declare in its own pool, and by nothing else in any pool of PMO_HOME. Its
 * address, and ObjectIDs of it in variables, are then stale: no thread may be using them.
 * EBUSY: a transaction on the pool is open. */
int pmo_compact(pmo_pool *pool);

/* Set struct_size to sizeof(struct pmo_compaction), and zero what you do not need. */
struct pmo_compaction {
  size_t struct_size;
  size_t slice;      /* stop after about this many bytes of work, to go on at the next call */
  int ignore_unread; /* move objects even if another pool cannot be searched for their ObjectIDs */
  /* The call fills in the rest, for the whole pass so far. */
  int finished;
  uint64_t moved_objects, moved_bytes;
  uint64_t unread_pools; /* for want of a key or permission; unless ignored, they pin everything */
};

int pmo_compact_with(pmo_pool *pool, struct pmo_compaction *compaction);

/* The calling thread's last failure, valid until its next one. */
const char *nvthreads_errmsg(void);

/* The rest makes pmo_direct and pmo_guard inline, and is not for direct use. */
#ifdef __GNUC__
/* What the library has noted of a block of 64 KiB: see its pool/guard.rs. */
struct pmo_block {
  uint16_t end[2];
  uint32_t number;
};

struct pmo_slot {
  uint64_t count, first;
  char *base;
  const struct pmo_block *blocks;
};

/* 65,536 slots, by the low bits of the pool id. */
const struct pmo_slot *pmo_slots(void);

static __inline__ const struct pmo_slot *pmo_slot_of(pmo_oid oid) {
  static const struct pmo_slot *known;
  const struct pmo_slot *slots = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (__builtin_expect(slots == NULL, 0)) __atomic_store_n(&known, slots = pmo_slots(), __ATOMIC_RELAXED);
  return slots + (oid >> 32 & 0xffff);
}

static __inline__ void *pmo_direct_inline(pmo_oid oid) {
  const struct pmo_slot *slot = pmo_slot_of(oid);
  uint64_t count = __atomic_load_n(&slot->count, __ATOMIC_ACQUIRE);
  uint64_t index = oid - __atomic_load_n(&slot->first, __ATOMIC_ACQUIRE);
  if (__builtin_expect(index < count, 1)) return __atomic_load_n(&slot->base, __ATOMIC_RELAXED) + index;
  return pmo_direct(oid);
}
#define pmo_direct(oid) pmo_direct_inline(oid)

__attribute__((__always_inline__))
static __inline__ void *pmo_guard_inline(pmo_oid oid, size_t length, int access) {
  const struct pmo_slot *slot = pmo_slot_of(oid);
  uint64_t count = __atomic_load_n(&slot->count, __ATOMIC_ACQUIRE);
  uint64_t index = oid - __atomic_load_n(&slot->first, __ATOMIC_ACQUIRE);
  if (__builtin_expect(index < count && access > 0 && access < 4 && length >> 32 == 0, 1)) {
    const struct pmo_block *block = __atomic_load_n(&slot->blocks, __ATOMIC_ACQUIRE) + (index >> 16);
    char *base = __atomic_load_n(&slot->base, __ATOMIC_RELAXED);
    uint16_t at = index & 0xffff, end = __atomic_load_n(&block->end[access >> 1], __ATOMIC_ACQUIRE);
    if (__builtin_expect(at < end, 1)) {
      int64_t number = __atomic_load_n(&block->number, __ATOMIC_RELAXED), product = at * number;
      uint16_t size_plus_one;
      __builtin_memcpy(&size_plus_one, base + (index | 0xffff) + 4 * -(product >> 32) - 3, 2);
      if (__builtin_expect((product & 0xffffffff) < (size_plus_one - (int64_t)length) * number, 1))
        return base + index;
    } else {
      uint64_t number = __atomic_load_n(&block->number, __ATOMIC_RELAXED);
      if (block->end[0] == 0 && (access < 2 || number & 1) && at + length <= number >> 1 && number)
        return base + index;
    }
  }
  return pmo_guard(oid, length, access);
}
#define pmo_guard(oid, length, access) pmo_guard_inline(oid, length, access)
#endif

#ifdef __cplusplus
}
#endif

#endif
