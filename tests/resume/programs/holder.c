/* Holds what its argument names until the file "release" appears, and ends at the file "again". */
#include "steps.h"
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static void await(const char *file) {
    while (!exists(file))
        usleep(2000);
}

int main(int count, char **words) {
    int fd = -1;
    char parameters[120] = {0};
    void *secret = NULL;
    CHECK(count == 2);
    if (strcmp(words[1], "netlink") == 0 && fork() == 0) {
        CHECK(socket(AF_NETLINK, SOCK_RAW, 0) >= 0);
        await("release");
        _exit(0);
    } else if (strcmp(words[1], "device") == 0) {
        CHECK((fd = open("/dev/ptmx", O_RDWR)) >= 0);
    } else if (strcmp(words[1], "io_uring") == 0 && (fd = (int)syscall(SYS_io_uring_setup, 1, parameters)) < 0) {
        return 77;
    } else if (strcmp(words[1], "secret") == 0) {
        fd = memfd_create("nvthreads-secret:an encrypted pool", 0);
        secret = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE, fd, 0);
    }
    await("release");
    close(fd);
    wait(NULL);
    if (secret)
        munmap(secret, 4096);
    await("again");
    puts("done");
}
