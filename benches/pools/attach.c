/* attach MEBIBYTES plain|encrypted: fills a pool, and prints the least milliseconds of three to
 * attach it for reading with verification, for reading without, and for writing without. */
#include "timing.h"

int main(int argc, char **argv) {
  NEED(argc == 3);
  const void *key = strcmp(argv[2], "encrypted") ? NULL : KEY;
  size_t size = (size_t)atoi(argv[1]) << 20;
  pmo_pool *pool = pmo_create("pool", 0, 0600, key);
  pmo_oid root = pmo_root(pool, size);
  NEED(root);
  memset(pmo_direct(root), 1, size);
  NEED(!pmo_psync(pool) && !pmo_detach(pool));
  const int ways[] = {PMO_READ, PMO_READ | PMO_NO_VERIFY, PMO_WRITE | PMO_NO_VERIFY};
  for (int way = 0; way < 3; way++) {
    double least = 1e9;
    for (int round = 0; round < 3; round++) {
      double start = seconds();
      NEED((pool = pmo_attach("pool", ways[way], key)) && *(char *)pmo_direct(root + size - 1) == 1);
      if (seconds() - start < least) least = seconds() - start;
      NEED(!pmo_detach(pool));
    }
    printf("%f ", least * 1e3);
  }
}
