/* Named objects that survive crashes. Link with -lnvthreads, whose soname is libnvthreads.so.1.
 *
 * A program that is started directly must make its first call before it starts a thread.
 * A failure is NULL or -1, with errno set and a sentence in nvthreads_errmsg(). */
#ifndef NVTHREADS_H
#define NVTHREADS_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The stored object of that name, or a new zeroed one. A NULL name gives an unnamed object.
 * Objects keep their addresses from run to run, and outlive a clean exit too.
 * EEXIST: the name is stored with another size. */
void *nvmalloc(size_t size, const char *name);

/* The stored object of that name. Its size goes to *size, unless size is NULL. */
void *nvfind(const char *name, size_t *size);

/* Frees an object, and its name if it has one. */
int nvfree(void *object);

/* Copies the first size bytes of a named object to dest, which may be the object itself.
 * An unknown name or too large a size fails. A copy in volatile memory is not persistent. */
int nvrecover(void *dest, size_t size, const char *name);

/* Whether the last run on this store ended without a clean exit. */
bool nvthreads_crashed(void);

/* A commit point. With no lock held, it returns once the commit is on stable storage. */
int nvcheckpoint(void);

/* The calling thread's last failure, valid until its next one. */
const char *nvthreads_errmsg(void);

#ifdef __cplusplus
}
#endif

#endif
