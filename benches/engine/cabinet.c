/* cabinet COUNT BYTES transactions|puts
 *
 * Updates COUNT random records of a Tokyo Cabinet hash database, each in a synced transaction of
 * its own or by a plain put. Prints the nanoseconds per update, the last sync included. */
#include "../../tests/behaviour/programs/check.h"

#include <tchdb.h>

enum { RECORDS = 2000 };

int main(int argc, char **argv) {
    CHECK(argc == 4);
    int count = atoi(argv[1]), size = atoi(argv[2]), transactions = strcmp(argv[3], "puts") != 0;
    unsigned seed = 1;
    char *value = calloc(size, 1);
    TCHDB *database = tchdbnew();
    CHECK(tchdbsetmutex(database));
    CHECK(tchdbopen(database, "bench.tch", HDBOWRITER | HDBOCREAT | HDBOTRUNC | (transactions ? HDBOTSYNC : 0)));
    for (int key = 0; key < RECORDS; key++) CHECK(tchdbput(database, &key, sizeof key, value, size));
    CHECK(tchdbsync(database));

    struct timespec from = in_ms(CLOCK_MONOTONIC, 0);
    for (int i = 0; i < count; i++) {
        int key = rand_r(&seed) % RECORDS;
        memset(value, 1 + i % 255, size);
        CHECK(!transactions || tchdbtranbegin(database));
        CHECK(tchdbput(database, &key, sizeof key, value, size));
        CHECK(!transactions || tchdbtrancommit(database));
    }
    CHECK(tchdbsync(database));
    struct timespec to = in_ms(CLOCK_MONOTONIC, 0);
    CHECK(tchdbrnum(database) == RECORDS && tchdbclose(database));
    printf("%f\n", ((to.tv_sec - from.tv_sec) * 1e9 + (to.tv_nsec - from.tv_nsec)) / count);
}
