/* The calls of pmo.h under the names that the papers on pools and persistent memory objects use.
 * They are common words, so the library does not export them. A mode is "r", "w" or "rw". */
#ifndef PMO_SHORT_H
#define PMO_SHORT_H

#include <pmo.h>
#include <string.h>

typedef pmo_oid OID;

static inline int pmo_access_of(const char *mode) {
  if (mode == NULL) return PMO_NONE;
  return strchr(mode, 'w') ? PMO_WRITE : strchr(mode, 'r') ? PMO_READ : PMO_NONE;
}

static inline pmo_pool *pool_create(const char *name, size_t size, mode_t mode) {
  return pmo_create(name, size, mode, NULL);
}
static inline pmo_pool *pool_open(const char *name, const char *mode) {
  return pmo_attach(name, pmo_access_of(mode), NULL);
}
static inline int pool_close(pmo_pool *pool) { return pmo_detach(pool); }
static inline OID pool_root(pmo_pool *pool, size_t size) { return pmo_root(pool, size); }
static inline OID pmalloc(pmo_pool *pool, size_t size) { return pmo_alloc(pool, size); }
static inline int pfree(OID oid) { return pmo_free(oid); }
static inline void *oid_direct(OID oid) { return pmo_direct(oid); }
static inline void *oid_check_direct(OID oid, const char *mode) {
  return pmo_check_direct(oid, pmo_access_of(mode));
}
static inline pmo_pool *oid_open(OID oid, const char *mode) {
  return pmo_attach_oid(oid, pmo_access_of(mode), NULL);
}

/* Unlike pmo_check: true if the pool is open, and for that mode if it can be. */
static inline int oid_check(OID oid, const char *mode) {
  return pmo_pool_of(oid) != NULL && pmo_check(oid, pmo_access_of(mode)) == 0;
}

/* A persistent memory object is a pool with one object, its root, and is named by its address. */
static inline int pcreate(const char *name, size_t size, const void *key) {
  pmo_pool *pool = pmo_create(name, size, 0600, key);
  if (pool == NULL) return -1;
  if (pmo_root(pool, size) != 0) return pmo_detach(pool);
  pmo_detach(pool);
  pmo_destroy(name);
  return -1;
}
static inline void *attach(const char *name, const char *mode, const void *key) {
  pmo_pool *pool = pmo_attach(name, pmo_access_of(mode), key);
  pmo_oid root = pool == NULL ? 0 : pmo_root(pool, 0);
  if (pool != NULL && root == 0) pmo_detach(pool);
  return root == 0 ? NULL : pmo_direct(root);
}
static inline int psync(const void *object) { return pmo_psync(pmo_pool_of(pmo_oid_of(object))); }
static inline int detach(const void *object) { return pmo_detach(pmo_pool_of(pmo_oid_of(object))); }
static inline int pdestroy(const char *name) { return pmo_destroy(name); }

#endif
