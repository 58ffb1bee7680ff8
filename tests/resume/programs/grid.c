/* Relaxes a grid with OpenMP. Usage: grid SWEEPS */
#include "steps.h"

enum { SIDE = 400 };

static double grids[2][SIDE][SIDE];

int main(int count, char **words) {
    CHECK(count == 2);
    for (int sweep = 0; sweep < atoi(words[1]); sweep++) {
        double(*old)[SIDE] = grids[sweep % 2], (*new)[SIDE] = grids[1 - sweep % 2];
        old[SIDE / 2][sweep % SIDE] += 100;
#pragma omp parallel for num_threads(2)
        for (int y = 1; y < SIDE - 1; y++)
            for (int x = 1; x < SIDE - 1; x++)
                new[y][x] = (old[y - 1][x] + old[y + 1][x] + old[y][x - 1] + old[y][x + 1] + 1) / 4;
        printf("%a\n", new[SIDE / 2][SIDE / 2]);
    }
}
