/* What programs written for the original NVthreads expect, on top of nvthreads.h. */
#ifndef NVTHREADS_NVRECOVERY_H
#define NVTHREADS_NVRECOVERY_H

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "nvthreads.h"

static inline int isCrashed(void) { return nvthreads_crashed(); }
static inline int crashed(void) { return nvthreads_crashed(); }

#endif
