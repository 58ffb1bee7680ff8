/* What programs written for the original NVthreads expect, on top of nvthreads.h. */
#ifndef NVTHREADS_NVRECOVERY_H
#define NVTHREADS_NVRECOVERY_H

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "nvthreads.h"

static inline int isCrashed(void) { return nvthreads_crashed(); }

/* crashed() is a macro, so that a program may have a variable of that name. With arguments, as in
 * a C++ member's initializer, the name is left alone. The pragma allows __VA_OPT__ in any dialect. */
#pragma GCC system_header
#define NVTHREADS_FIRST(first, ...) first
#define NVTHREADS_CHOOSE(...) NVTHREADS_FIRST(__VA_ARGS__)
#define crashed(...) NVTHREADS_CHOOSE(__VA_OPT__(crashed, ) isCrashed, )(__VA_ARGS__)

#endif
