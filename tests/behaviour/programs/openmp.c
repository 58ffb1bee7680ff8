/* OpenMP's regions, loops, barriers, critical sections and locks pass persistent data on. */
#include "check.h"
#include <omp.h>

enum { COUNT = 10000 };

int main(void) {
    long *values = persistent(COUNT * sizeof *values), *sums = persistent(4 * sizeof *sums);
    omp_lock_t lock;
    omp_init_lock(&lock);
    for (int round = 1; round <= 5; round++) {
        long reduced = 0;
        sums[0] = sums[1] = sums[2] = 0;
#pragma omp parallel for num_threads(3) schedule(dynamic, 100)
        for (int i = 0; i < COUNT; i++) values[i]++;
#pragma omp parallel num_threads(3)
        {
#pragma omp for schedule(guided) reduction(+ : reduced)
            for (int i = 0; i < COUNT; i++) reduced += values[i]++;
            CHECK(values[0] == 2 * round && values[COUNT - 1] == 2 * round);
#pragma omp critical
            sums[0]++;
#pragma omp critical(named)
            sums[1]++;
            omp_set_lock(&lock);
            sums[2]++;
            omp_unset_lock(&lock);
#pragma omp barrier
            CHECK(sums[0] == 3 && sums[1] == 3 && sums[2] == 3);
#pragma omp single
            sums[3] = round;
            CHECK(sums[3] == round);
        }
        CHECK(reduced == (2 * round - 1) * COUNT);
    }
}
