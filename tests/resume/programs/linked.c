/* Uses the library under --persist process, where nvmalloc gives ordinary memory. */
#include "steps.h"
#include <nvthreads.h>
#include <sys/wait.h>

int main(void) {
    int *count = nvmalloc(sizeof *count, "count");
    CHECK(count && !nvthreads_crashed());
    if (fork() == 0)
        _exit(0);
    CHECK(nvcheckpoint() == -1 && errno == EBUSY && wait(NULL) > 0);
    *count = 41;
    CHECK(nvcheckpoint() == 0);
    ++*count;
    crash_point();
    CHECK(nvfind("count", NULL) == count && !nvthreads_crashed());
    printf("%d\n", *count);
}
