/* Fills memory, forks workers that wait, and says so: workers MEBIBYTES COUNT. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

uint64_t *memory;

int main(int count, char **words) {
    if (count != 3)
        return 2;
    size_t len = (size_t)atol(words[1]) << 17;
    memory = malloc(len * sizeof *memory);
    for (size_t i = 0; i < len; i++)
        memory[i] = i * 0x9e3779b97f4a7c15u;
    int workers = atoi(words[2]);
    while (workers > 0 && fork() > 0)
        workers--;
    if (workers == 0) {
        puts("forked");
        fflush(stdout);
    }
    for (;;)
        pause();
}
