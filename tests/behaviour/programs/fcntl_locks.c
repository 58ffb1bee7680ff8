/* A record lock belongs to the process: it outlives the thread that took it, and others share it. */
#include "check.h"

static int file;

static void *take(void *unused) {
    OK(fcntl(file, F_SETLK, &(struct flock){.l_type = F_WRLCK}));
    return unused;
}

static int is_locked(void) {
    pid_t child = fork();
    if (child == 0) _exit(fcntl(file, F_SETLK, &(struct flock){.l_type = F_WRLCK}) != 0);
    return exit_code_of(child);
}

int main(void) {
    file = open("locked", O_RDWR | O_CREAT, 0600);
    in_threads(2, take);
    CHECK(is_locked());
    OK(fcntl(file, F_SETLK, &(struct flock){.l_type = F_UNLCK}));
    CHECK(!is_locked());
}
