/* Spaces: persistent heaps of up to 1 TiB that all appear at one address, one at a time. Link with
 * -lnvthreads. They live in $PMO_HOME and outlive their program, which is known by the path of its
 * executable. petamem_short.h has the container and domain calls under the paper's names.
 *
 * Any thread may make any call, and the current space is that of all threads. A forked child cannot
 * use its parent's spaces (EBADF). A failure changes nothing. It is NULL or -1, with a sentence in
 * nvthreads_errmsg() and errno:
 *   ENOENT  no such space or variable          EACCES  the space was not granted to this program
 *   EBUSY   another process holds the space    EPERM   only the program that made it may do that
 *   ENOSPC  the disk is full                   EINVAL  a bad argument, or no petamem_main_init */
#ifndef PETAMEM_H
#define PETAMEM_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Enters the program's main space and returns its id, which is the same in every run.
 * EBUSY: another run of the program has not finalized yet. */
int petamem_main_init(void);

/* Persists every space that this run has changed, and lets go of all. None is deleted. */
int petamem_main_finalize(void);

/* Makes an empty space, durably, and returns its id, which is positive. */
int petamem_create(void);

/* Deletes a space or a snapshot. EBUSY: it is the main or the current one. */
int petamem_kill(int space);

/* The current space. */
int petamem_get_id(void);

/* Replaces the current space, which `from` must name. That keeps its pages and what was not
 * persisted. No other thread may touch a space during the call. */
int petamem_switch_ams(int from, int to);

/* The variable of that name, or a new one that is zeroed, aligned to 16 bytes, and takes memory and
 * disk only where it is written. A NULL name gives an unnamed object. The address is the same in
 * every run, and shows the variable whenever `space` is current.
 * EEXIST: the name has another size. ENOMEM: the space is full. */
void *petamem_malloc(const char *name, int space, size_t size);

/* Frees an object of the current space. One of the arguments may be NULL. */
int petamem_free(const char *name, void *data);

/* Makes all stores, allocations and frees in the current space durable, all or none. */
int petamem_persist(void);

/* Whether the program's last run ended without petamem_main_finalize. */
bool petamem_crashed(void);

/* Does petamem_main_init if need be. The first call after a crash switches to the space that the
 * last run was in. Returns how many spaces the program has. Unless `spaces` is NULL, it gets their
 * ids, in the order of their making and so the main one first, in an array that the caller may free. */
int petamem_recover(int **spaces);

/* Finds a variable of at least `size` bytes. Its address shows it whenever `space` is current. */
int petamem_recover_var(const char *name, int space, size_t size, void **data);

/* Lets the program at that path enter a space, or no longer, durably. A space with grants passes to
 * the next program once its holder has persisted it and is in another. */
int petamem_grant(int space, const char *executable);
int petamem_revoke(int space, const char *executable);

/* A snapshot is a read-only space that holds what another held at its last persist. Switch to it to
 * read it, and kill it to delete it. petamem_snapshots lists as petamem_recover does, oldest first.
 * petamem_rollback drops all that came after the snapshot, persisted or not, in one commit. */
int petamem_snapshot(int space);
int petamem_snapshots(int space, int **snapshots);
int petamem_rollback(int space, int snapshot);

/* Containers are the views of smv.h, and private domains are among its domains, with its ids,
 * privileges and errors. So a program that uses them calls smv_main_init before petamem_main_init. */
int petamem_container_create(void);
int petamem_container_kill(int container);
int petamem_thread_create(int container, pthread_t *thread, void *(*start)(void *), void *argument);

/* The current space's private domain of that name, with the variables that it had in earlier runs.
 * In each run it starts closed to all containers. With NULL, the space's nth such domain in this
 * run is its nth in every run. */
int petamem_domain_create(const char *name);

/* Frees the domain's variables, and ends it. Its space must be current, here and for malloc. */
int petamem_domain_kill(int domain);

/* As petamem_malloc, but the name is required. This and freeing take MEMDOM_ALLOCATE. */
void *petamem_domain_malloc(const char *name, int domain, size_t size);

/* Sets a container's privileges on a domain to exactly these, and returns them. */
int petamem_domain_privs_mod(int domain, int container, int privileges);

/* The calling thread's last failure, valid until its next one. */
const char *nvthreads_errmsg(void);

#ifdef __cplusplus
}
#endif

#endif
