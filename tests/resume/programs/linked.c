/* Uses the library under --persist process, where nvmalloc gives ordinary memory. */
#include "steps.h"
#include <nvthreads.h>
#include <sys/socket.h>

int main(void) {
    int *count = nvmalloc(sizeof *count, "count");
    CHECK(count && !nvthreads_crashed());
    int kernel = socket(AF_NETLINK, SOCK_RAW, 0);
    CHECK(kernel >= 0 && nvcheckpoint() == -1 && errno == EBUSY && close(kernel) == 0);
    *count = 41;
    CHECK(nvcheckpoint() == 0);
    ++*count;
    crash_point();
    CHECK(nvfind("count", NULL) == count && !nvthreads_crashed());
    printf("%d\n", *count);
}
