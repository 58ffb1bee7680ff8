/* The containers and private domains of petamem.h under the names that the PetaMem paper uses.
 * They are common words, so the library does not export them. */
#ifndef PETAMEM_SHORT_H
#define PETAMEM_SHORT_H

#include <petamem.h>
#include <smv.h>

static inline int container_create(void) { return petamem_container_create(); }
static inline int container_kill(int container) { return petamem_container_kill(container); }

/* Unlike the paper's, this also gives the thread, to join or detach. */
static inline int PMthread_create(int container, pthread_t *thread, void *(*start)(void *),
                                  void *argument) {
  return petamem_thread_create(container, thread, start, argument);
}

/* The paper's domains have no names. A space's nth in one run is its nth in the next. */
static inline int domain_create(void) { return petamem_domain_create(NULL); }
static inline int domain_kill(int domain) { return petamem_domain_kill(domain); }
static inline void *domain_malloc(const char *name, int domain, size_t size) {
  return petamem_domain_malloc(name, domain, size);
}
static inline int domain_free(const char *name, void *data) { return petamem_free(name, data); }
static inline int domain_privs_mod(int domain, int container, int privileges) {
  return petamem_domain_privs_mod(domain, container, privileges);
}

#endif
