/* spaces gups|stream -: spaces and ordinary memory take turns. Prints pairs of median times. */
#include "timing.h"

#include <fcntl.h>
#include <petamem.h>
#include <sys/mman.h>
#include <unistd.h>

enum { WINDOWS = 4, WINDOW = 256 << 20, WORDS = WINDOW / 8, UPDATES = 1 << 16, TURNS = 21 };

static int by_value(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void print_medians(double times[2][TURNS]) {
  for (int side = 0; side < 2; side++) {
    qsort(times[side], TURNS, sizeof(double), by_value);
    printf("%.9f ", times[side][TURNS / 2]);
  }
}

static void go(int space) { NEED(petamem_switch_ams(petamem_get_id(), space) == 0); }

static void touch(uint64_t *table) {
  for (size_t word = 0; word < WORDS; word += 512) table[word]++;
}

static double update(uint64_t *table) {
  double start = seconds();
  for (int i = 0; i < UPDATES; i++) table[next_random() % WORDS] ^= i;
  return seconds() - start;
}

/* Prints the time to change windows, the time to change and then touch each page, and that of the
 * updates. The other side maps a file in memory, so none of its cost is a disk's. */
static void time_windows(const int *spaces, uint64_t *table, int file) {
  double changes[2][TURNS], touches[2][TURNS], updates[2][TURNS];
  uint64_t *mapped = NULL;
  for (int turn = -WINDOWS; turn < TURNS; turn++) {
    int at = turn < 0 ? 0 : turn, window = (turn + WINDOWS) % WINDOWS;
    double start = seconds();
    go(spaces[window]);
    changes[0][at] = seconds() - start;
    touch(table);
    touches[0][at] = seconds() - start;
    updates[0][at] = update(table);

    start = seconds();
    NEED(!mapped || munmap(mapped, WINDOW) == 0);
    mapped = mmap(NULL, WINDOW, PROT_READ | PROT_WRITE, MAP_SHARED, file, (off_t)window * WINDOW);
    NEED(mapped != MAP_FAILED);
    touch(mapped);
    changes[1][at] = touches[1][at] = seconds() - start;
    updates[1][at] = update(mapped);
  }
  NEED(munmap(mapped, WINDOW) == 0);
  print_medians(changes), print_medians(touches), print_medians(updates);
}

/* With new spaces, and then with spaces from an earlier run, which map their images. */
static void gups(void) {
  int spaces[WINDOWS], file = memfd_create("table", 0);
  uint64_t *table = NULL;
  NEED(ftruncate(file, (off_t)WINDOWS * WINDOW) == 0);
  for (int i = 0; i < WINDOWS; i++)
    NEED(table = petamem_malloc("table", spaces[i] = petamem_create(), WINDOW));
  time_windows(spaces, table, file);
  NEED(petamem_main_finalize() == 0 && petamem_main_init() > 0);
  time_windows(spaces, table, file);
}

static __attribute__((noinline)) void kernel(int which, double *restrict a, double *restrict b,
                                             double *restrict c) {
  if (which == 0) for (size_t i = 0; i < WORDS; i++) c[i] = a[i];
  if (which == 1) for (size_t i = 0; i < WORDS; i++) b[i] = 3 * c[i];
  if (which == 2) for (size_t i = 0; i < WORDS; i++) c[i] = a[i] + b[i];
  if (which == 3) for (size_t i = 0; i < WORDS; i++) a[i] = b[i] + 3 * c[i];
}

static void stream(void) {
  double *arrays[2][3], times[4][2][TURNS];
  go(petamem_create());
  for (int i = 0; i < 3; i++) {
    NEED(arrays[0][i] = petamem_malloc(NULL, petamem_get_id(), WINDOW));
    NEED(arrays[1][i] = aligned_alloc(4096, WINDOW));
  }
  /* Page by page in turn, so that both sides get like physical memory. */
  for (size_t i = 0; i < WORDS; i++)
    for (int which = 0; which < 6; which++) arrays[which % 2][which / 2][i] = 1;
  for (int turn = 0; turn < TURNS; turn++)
    for (int which = 0; which < 8; which++) {
      int side = (which + turn) % 2;
      double start = seconds();
      kernel(which / 2, arrays[side][0], arrays[side][1], arrays[side][2]);
      times[which / 2][side][turn] = seconds() - start;
    }
  NEED(memcmp(arrays[0][0], arrays[1][0], WINDOW) == 0);
  for (int which = 0; which < 4; which++) print_medians(times[which]);
}

int main(int argc, char **argv) {
  NEED(argc == 3 && petamem_main_init() > 0);
  strcmp(argv[1], "gups") == 0 ? gups() : stream();
}
