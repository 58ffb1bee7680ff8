/* A program closes every descriptor above 2, and fills their numbers with a file of its own. */
#include "check.h"
#include <sys/stat.h>

int main(void) {
    struct committer committer;
    start_committer(&committer);
    for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
    closefrom(3);
    CHECK(open("own", O_RDWR | O_CREAT | O_TRUNC, 0600) == 3);
    for (int descriptor = 4; descriptor < 256; descriptor++) CHECK(dup2(3, descriptor) == descriptor);
    memset(persistent(64 << 20), 1, 1 << 20);
    stop_committer(&committer);
    start_committer(&committer);
    stop_committer(&committer);
    struct stat status;
    CHECK(fstat(3, &status) == 0 && status.st_size == 0);
}
