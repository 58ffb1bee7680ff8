/* Random updates to a table that is split into windows, one space for each. Kill it and run it
 * again: each window continues from its last persist. usage: gups WINDOWS MIB_EACH ROUNDS */
#include <inttypes.h>
#include <petamem.h>
#include <stdio.h>
#include <stdlib.h>

enum { UPDATES = 1 << 14, MOST_WINDOWS = 1024 };

static void need(bool condition) {
  if (condition) return;
  fprintf(stderr, "gups: %s\n", nvthreads_errmsg());
  exit(1);
}

/* A window keeps its own progress, so that the two are persisted together. */
struct window {
  uint64_t rounds, random;
  uint64_t table[];
};

static struct window *enter(int space, size_t words) {
  need(petamem_switch_ams(petamem_get_id(), space) == 0);
  struct window *window = petamem_malloc("window", space, sizeof *window + 8 * words);
  need(window != NULL);
  return window;
}

int main(int argc, char **argv) {
  int windows = argc == 4 ? atoi(argv[1]) : 0, spaces[MOST_WINDOWS], *known;
  if (windows < 1 || windows > MOST_WINDOWS || atoi(argv[2]) < 1) {
    fputs("usage: gups WINDOWS MIB_EACH ROUNDS\n", stderr);
    return 2;
  }
  size_t words = (size_t)atoi(argv[2]) << 17;
  uint64_t rounds = strtoull(argv[3], NULL, 10), sum = 0;

  int count = petamem_recover(&known); /* the first is the main space */
  need(count > 0);
  for (int i = 0; i < windows; i++)
    need((spaces[i] = i + 1 < count ? known[i + 1] : petamem_create()) > 0);
  free(known);
  /* The last window is never ahead of another. */
  uint64_t round = enter(spaces[windows - 1], words)->rounds;
  printf("%s at round %" PRIu64 "\n", petamem_crashed() ? "continuing" : "starting", round);

  for (; round < rounds; round++) {
    for (int i = 0; i < windows; i++) {
      struct window *window = enter(spaces[i], words);
      if (window->rounds > round) continue;
      for (int update = 0; update < UPDATES; update++) {
        window->random = window->random * 6364136223846793005u + 2 * i + 1;
        window->table[(window->random >> 20) % words] ^= window->random;
      }
      window->rounds++;
      need(petamem_persist() == 0);
    }
    printf("round %" PRIu64 "\n", round + 1);
    fflush(stdout);
  }

  for (int i = 0; i < windows; i++) {
    const struct window *window = enter(spaces[i], words);
    for (size_t word = 0; word < words; word++) sum = sum * 31 + window->table[word];
  }
  printf("checksum %016" PRIx64 "\n", sum);
  need(petamem_main_finalize() == 0);
}
