/* An MPI program that writes sums, and halfway through waits for the file `go`. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char **words) {
    int rank;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    FILE *sums = rank == 0 ? fopen("sums", "w") : NULL;
    unsigned long own = (unsigned long)rank + 1, all = 0;
    for (int round = 0; round < 100; round++) {
        if (round == 50 && rank == 0)
            fputs("halfway\n", stderr);
        /* The ranks keep talking while they wait. */
        for (int may_go = round != 50; !may_go; usleep(20000)) {
            may_go = access("go", F_OK) == 0;
            MPI_Bcast(&may_go, 1, MPI_INT, 0, MPI_COMM_WORLD);
        }
        own = own * 6364136223846793005u + all;
        MPI_Allreduce(&own, &all, 1, MPI_UNSIGNED_LONG, MPI_SUM, MPI_COMM_WORLD);
        if (sums)
            fprintf(sums, "%lx\n", all);
    }
    return MPI_Finalize();
}
