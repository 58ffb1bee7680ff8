/* Returning from main ends the threads that still run. */
#include "check.h"

int main(void) {
    static struct committer committer;
    start_committer(&committer);
    usleep(10000);
    puts("returning");
    return 3;
}
