/* Other spellings of the calls in smv.h, for programs that follow the paper on secure memory views. */
#ifndef NVTHREADS_SMV_SHORT_H
#define NVTHREADS_SMV_SHORT_H

#include "smv.h"

enum { MEMDOM_ALL = MEMDOM_READ | MEMDOM_WRITE | MEMDOM_EXECUTE | MEMDOM_ALLOCATE };

/* The paper's three operations. A domain is part of a view while that has a privilege on it, so
 * registering only checks both ids. */
static inline int smv_register(int view, int domain) {
  return memdom_priv_get(domain, view) < 0 ? -1 : 0;
}
static inline int smv_grant(int view, int domain, int privileges) {
  return memdom_priv_grant(domain, view, privileges);
}
static inline int smv_revoke(int view, int domain) {
  return memdom_priv_revoke(domain, view, MEMDOM_ALL);
}

/* The paper's form of smvthread_create. A failure is 0. */
static inline pthread_t smvthread_start(int view, void *(*start)(void *), void *argument) {
  pthread_t thread;
  return smvthread_create(view, &thread, start, argument) == 0 ? thread : 0;
}

static inline int smv_join_domain(int domain, int view) { return smv_register(view, domain); }
static inline int smv_leave_domain(int domain, int view) { return smv_revoke(view, domain); }
static inline int smv_is_in_domain(int domain, int view) {
  return memdom_priv_get(domain, view) > 0;
}
static inline int memdom_priv_add(int domain, int view, int privileges) {
  return memdom_priv_grant(domain, view, privileges);
}
static inline int memdom_priv_del(int domain, int view, int privileges) {
  return memdom_priv_revoke(domain, view, privileges);
}
static inline int memdom_query_id(const void *address) { return memdom_of(address); }

#endif
