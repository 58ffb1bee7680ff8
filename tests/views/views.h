/* Shorthands for smv.h that must succeed. */
#include "probes.h"

#include <smv_short.h>

static inline void begin(bool allow_global) {
  catch_faults();
  OK(smv_main_init(allow_global));
}

static inline int new_domain(void) {
  int domain = memdom_create();
  CHECK(domain > 0);
  return domain;
}

static inline int view_with(int domain, int privileges) {
  int view = smv_create();
  CHECK(view > 0 && memdom_priv_grant(domain, view, privileges) == privileges);
  return view;
}

static inline unsigned char *block_in(int domain, size_t size) {
  unsigned char *block = memdom_alloc(domain, size);
  CHECK(block && memdom_of(block) == domain);
  block[0] = block[size - 1] = RETURN;
  return block;
}

static inline struct servant *hire(int view) {
  struct servant *self = unhired();
  OK(smvthread_create(view, &self->thread, serve, self));
  return self;
}
