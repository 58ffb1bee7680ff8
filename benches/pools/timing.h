/* What the benchmarks of pools share. */
#define _GNU_SOURCE
#include <pmo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define NEED(condition)                                                              \
  do {                                                                               \
    if (!(condition)) {                                                              \
      fprintf(stderr, "%s:%d: %s: %m: %s\n", __FILE__, __LINE__, #condition, nvthreads_errmsg()); \
      exit(1);                                                                       \
    }                                                                                \
  } while (0)

static const char KEY[PMO_KEY_SIZE] = "a key for benchmarks";

static inline double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

static inline uint64_t next_random(void) {
  static uint64_t state = 1;
  return (state = state * 6364136223846793005 + 1442695040888963407) >> 33;
}
