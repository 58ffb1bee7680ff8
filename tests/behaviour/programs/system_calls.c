/* System calls read and write persistent pages that the thread has never touched. */
#include "check.h"
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>

static char *pages, *received;

/* Each call gives pages of their own, and an address just short of a page's end. */
static void *untouched(void) {
    pages += 64 * PAGE;
    return pages - (uintptr_t)pages % PAGE - 8;
}

static void *call(void *path) {
    int *ends = untouched(), *count = untouched();
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    CHECK(write(ends[0], untouched(), 4 * PAGE) == 4 * PAGE);
    CHECK(ioctl(ends[1], FIONREAD, count) == 0 && *count == 4 * PAGE);

    int epoll = epoll_create1(0);
    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[1], &(struct epoll_event){.events = EPOLLIN}));
    CHECK(epoll_wait(epoll, untouched(), 1, -1) == 1);
    CHECK(poll(untouched(), 1, 0) >= 0);
    CHECK(select(64, untouched(), NULL, NULL, untouched()) == 0);

    struct iovec parts[] = {{untouched(), PAGE}, {untouched(), PAGE}};
    CHECK(readv(ends[1], parts, 2) == 2 * PAGE);
    parts[0].iov_base = untouched(), parts[1].iov_base = untouched();
    CHECK(recvmsg(ends[1], &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0) == 2 * PAGE);

    int file = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(pwrite(file, "end", 3, 20 * PAGE) == 3);
    CHECK(read(file, received = untouched(), 30 * PAGE) == 20 * PAGE + 3);
    CHECK(syscall(SYS_pread64, file, untouched(), 2 * PAGE, 0) == 2 * PAGE);
    CHECK(fread(untouched(), 1, 30 * PAGE, fopen(path, "r")) == 20 * PAGE + 3);
    OK(stat(path, untouched()));
    OK(uname(untouched()));
    OK(pipe(untouched()));
    OK(sigprocmask(SIG_BLOCK, NULL, untouched()));
    OK(nanosleep(untouched(), NULL));
    OK(sched_getaffinity(0, sizeof(cpu_set_t), untouched()));
    CHECK(getcwd(untouched(), PAGE) && readlink("/proc/self/exe", untouched(), PAGE) > 0);
    CHECK(getrandom(untouched(), 256, 0) == 256);
    CHECK(syscall(SYS_getdents64, open(".", O_RDONLY), untouched(), PAGE) > 0);
    CHECK(syscall(SYS_pread64, file, 8, 1, 0) == -1 && errno == EFAULT);
    return NULL;
}

int main(void) {
    pages = persistent(64 * 64 * PAGE);
    join(start(call, strcpy(persistent(8), "file")));
    CHECK(strcmp(received + 20 * PAGE, "end") == 0);
}
