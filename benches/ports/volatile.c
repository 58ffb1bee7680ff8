/* The calls of nvthreads.h on ordinary memory: with these, the k-means example is a plain program. */
#include <nvthreads.h>
#include <stdlib.h>

void *nvmalloc(size_t size, const char *name) { return (void)name, calloc(1, size); }

void *nvfind(const char *name, size_t *size) { return (void)name, (void)size, NULL; }

int nvfree(void *object) { return free(object), 0; }

const char *nvthreads_errmsg(void) { return "out of memory"; }
