/* An MPI program: passes buffers of changing sizes round a ring, and prints sums: ring ROUNDS. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST = 100000 };

int main(int count, char **words) {
    static unsigned long out[MOST], in[MOST];
    int rank, size;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    FILE *sums = rank == 0 ? fopen("sums", "w") : NULL;
    for (int round = 0; round < atoi(words[1]); round++) {
        int len = 1 + round * 7919L % MOST;
        unsigned long own = 0, all;
        for (int i = 0; i < len; i++)
            own += out[i] = in[i] * 6364136223846793005u + (unsigned long)(rank + i);
        MPI_Sendrecv(out, len, MPI_UNSIGNED_LONG, (rank + 1) % size, 0, in, len, MPI_UNSIGNED_LONG,
                     (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(&own, &all, 1, MPI_UNSIGNED_LONG, MPI_SUM, MPI_COMM_WORLD);
        if (sums)
            fprintf(sums, "%lx\n", all);
    }
    return MPI_Finalize();
}
