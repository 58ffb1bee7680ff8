/* A job of two processes with no C library, so that its store is small. They share a page, a pipe
 * and a pair of sockets, each with bytes in it. It makes the file "ready", and waits for "again". */
#include "bare.h"

#include <sys/socket.h>

__attribute__((force_align_arg_pointer)) void _start(void) {
    int ends[2], pair[2], status = 1;
    char *shared = (char *)CALL(mmap, 0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1);
    CHECK(CALL(pipe, AT(ends)) == 0 && CALL(socketpair, AF_UNIX, SOCK_STREAM, 0, AT(pair)) == 0);
    CHECK(CALL(write, pair[0], AT("sent\n"), 5) == 5);
    shared[1] = '\n';
    long child = CALL(fork, 0);
    if (child == 0) {
        copy(ends[0], 6);
        copy(pair[1], 5);
        shared[0] = 'c';
        CALL(exit_group, 0);
    }
    CHECK(CALL(write, CALL(creat, AT("ready"), 0644), AT("once\n"), 5) == 5);
    const long nap[2] = {0, 50000000};
    while (CALL(access, AT("again"), 0) != 0) CALL(nanosleep, AT(nap), 0);
    CHECK(CALL(write, ends[1], AT("piped\n"), 6) == 6);
    CHECK(CALL(wait4, child, AT(&status)) == child && status == 0);
    CALL(exit_group, CALL(write, 1, AT(shared), 2) != 2);
}
