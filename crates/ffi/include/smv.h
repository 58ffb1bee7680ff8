/* Secure memory views: which thread may touch which memory. Link with -lnvthreads.
 *
 * A domain is memory. A view is a set of privileges on domains. A thread runs in one view for life.
 * The master, the thread that called smv_main_init, reaches every domain and alone changes policy.
 * A forbidden access is reported on stderr, and raises SIGSEGV in the thread that made it.
 *
 * A failure changes nothing. It is NULL or -1, with a sentence in nvthreads_errmsg() and errno:
 *   EINVAL  an unknown or killed domain or view, unknown privileges, or no block of a domain
 *   EPERM   the caller is not the master, or smv_main_init has not been called
 *   EACCES  the caller lacks MEMDOM_ALLOCATE */
#ifndef NVTHREADS_SMV_H
#define NVTHREADS_SMV_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { MEMDOM_READ = 1, MEMDOM_WRITE = 2, MEMDOM_EXECUTE = 4, MEMDOM_ALLOCATE = 8 };

/* Makes the caller the master. It must precede the first thread (EBUSY), and opens no store.
 * Unless allow_global, the executable's variables, the master's stack and what the master gets from
 * malloc from now on form domain 0, which other threads reach only if their view is granted that. */
int smv_main_init(bool allow_global);

/* A new domain's id, which is positive and never used again. No view has privileges on it. */
int memdom_create(void);

/* Closes the domain in every thread, and wipes and frees all of its blocks. */
int memdom_kill(int domain);

/* A block that is aligned to 16 bytes. It may hold what the same domain had there before. */
void *memdom_alloc(int domain, size_t size);
int memdom_free(void *data);

/* The domain that an address is in. ENOENT: none. */
int memdom_of(const void *address);

/* Where this thread's malloc and new allocate; 0: where they did when it started.
 * ENOTSUP: the program brings its own allocator. */
int memdom_set_default(int domain);

/* A new view's id, which is positive and never used again. */
int smv_create(void);

/* The view's threads lose all of its privileges, and go on. */
int smv_kill(int view);

/* These return the view's privileges on the domain. A change holds in every thread by then. */
int memdom_priv_grant(int domain, int view, int privileges);
int memdom_priv_revoke(int domain, int view, int privileges);
int memdom_priv_get(int domain, int view);

/* Starts a thread in a view. Only the master may name another view than its own.
 * From pthread_create, the master's threads reach no domain, and others' share their creator's view. */
int smvthread_create(int view, pthread_t *thread, void *(*start)(void *), void *argument);

/* Each thread that starts in the view from now on gets a stack that no other thread can touch.
 * View 0 stands for all new threads, and makes the master's stack private too; that is ENOTSUP if
 * the library came by dlopen. */
int smv_private_stacks(int view);

/* Each thread that starts in the view from now on, or in any for view 0, gets a domain of its own
 * for malloc. */
int smv_private_heaps(int view);

/* The calling thread's last failure, valid until its next one. */
const char *nvthreads_errmsg(void);

#ifdef __cplusplus
}
#endif

#endif
