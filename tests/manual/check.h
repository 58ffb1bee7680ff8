/* What the frames share, and the system's headers that examples take for granted. */
#include <errno.h>
#include <nvthreads.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 \
                 : (fprintf(stderr, "frame:%d: %s: %s\n", __LINE__, #condition, nvthreads_errmsg()), exit(1)))
