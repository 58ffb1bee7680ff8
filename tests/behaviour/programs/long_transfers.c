/* Blocking transfers are whole, although another thread keeps changing the address space. */
#include "check.h"

#include <sys/socket.h>
#include <sys/uio.h>

enum { HALF = 400000 };
static int ends[2];
static char sent[2 * HALF], received[2 * HALF];

static void *disturb(void *unused) {
    for (; __atomic_load_n(&current_step, __ATOMIC_SEQ_CST) == 0; usleep(100))
        OK(munmap(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), PAGE));
    return unused;
}

static void *send_twice(void *unused) {
    struct iovec halves[] = {{sent, HALF}, {sent + HALF, HALF}};
    CHECK(writev(ends[0], halves, 2) == 2 * HALF);
    usleep(20000);
    CHECK(sendmsg(ends[0], &(struct msghdr){.msg_iov = halves, .msg_iovlen = 2}, 0) == 2 * HALF);
    return unused;
}

int main(void) {
    for (int i = 0; i < 2 * HALF; i++) sent[i] = i % 251;
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    pthread_t disturber = start(disturb, NULL), sender = start(send_twice, NULL);
    for (int piece = 0; piece < 4; piece++) {
        usleep(10000);
        CHECK(recv(ends[1], received, HALF, MSG_WAITALL) == HALF);
        OK(memcmp(received, sent + piece % 2 * HALF, HALF));
    }
    reach(1);
    join(sender), join(disturber);
}
