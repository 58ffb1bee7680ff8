/* Sets up what the kernel holds for a process, and checks after the commit that it is all there. */
#include "steps.h"
#include <arpa/inet.h>
#include <dirent.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/un.h>

static char stack[1 << 16];
static volatile int on_own_stack, value;

static void handle(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)context;
    on_own_stack = (size_t)((char *)&signal - stack) < sizeof stack;
    value = info->si_value.sival_int;
}

static void expect(int fd, const char *text) {
    char got[32] = {0};
    CHECK(read(fd, got, sizeof got) == (ssize_t)strlen(text) && strcmp(got, text) == 0);
}

static int listener(int domain, void *address, socklen_t length) {
    int fd = socket(domain, SOCK_STREAM, 0);
    CHECK(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0);
    CHECK(bind(fd, address, length) == 0 && listen(fd, 5) == 0 && getsockname(fd, address, &length) == 0);
    return fd;
}

static int connection(int domain, void *address, socklen_t length) {
    int fd = socket(domain, SOCK_STREAM, 0);
    CHECK(connect(fd, address, length) == 0);
    return fd;
}

int main(void) {
    sigset_t held;
    sigemptyset(&held);
    sigaddset(&held, SIGRTMIN);
    sigaddset(&held, SIGUSR2);
    struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    CHECK(sigaltstack(&(stack_t){stack, 0, sizeof stack}, NULL) == 0);
    CHECK(sigaction(SIGRTMIN, &action, NULL) == 0 && sigprocmask(SIG_BLOCK, &held, NULL) == 0);
    CHECK(sigqueue(getpid(), SIGRTMIN, (union sigval){42}) == 0 && raise(SIGUSR2) == 0);
    sigdelset(&held, SIGRTMIN);
    int signals = signalfd(-1, &held, 0);

    timer_t unused, timer;
    struct itimerspec hour = {{0, 0}, {3600, 0}}, left;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN, .sigev_value = {7}};
    CHECK(timer_create(CLOCK_MONOTONIC, NULL, &unused) == 0 && timer_delete(unused) == 0);
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 && timer_settime(timer, 0, &hour, NULL) == 0);
    int clock = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
    CHECK(timerfd_settime(clock, 0, &hour, NULL) == 0 && alarm(3600) == 0);

    int ends[2], half[2], pair[2], counter = eventfd(3, EFD_SEMAPHORE), set = epoll_create1(EPOLL_CLOEXEC);
    CHECK(pipe2(ends, O_NONBLOCK) == 0 && write(ends[1], "in a pipe", 9) == 9);
    CHECK(pipe(half) == 0 && write(half[1], "last", 4) == 4 && close(half[1]) == 0);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 && write(pair[0], "in a pair", 9) == 9);
    CHECK(epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN, {.u64 = 1ul << 40}}) == 0);
    int same_set = dup(set);

    struct sockaddr_in port = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    struct sockaddr_un path = {AF_UNIX, "socket"};
    int tcp = listener(AF_INET, &port, sizeof port), local = listener(AF_UNIX, &path, sizeof path);
    struct sockaddr_un draft = {AF_UNIX, "draft"}, final = {AF_UNIX, "final"};
    int renamed = listener(AF_UNIX, &draft, sizeof draft);
    CHECK(rename("draft", "final") == 0);
    int client = connection(AF_INET, &port, sizeof port), served = accept(tcp, NULL, NULL);

    int locked = open("locked", O_RDWR | O_CREAT, 0644), shared = dup(locked), separate = open("locked", O_RDWR);
    struct flock range = {.l_type = F_WRLCK, .l_start = 5, .l_len = 10};
    CHECK(flock(locked, LOCK_EX) == 0 && fcntl(locked, F_SETLK, &range) == 0);
    int memory = memfd_create("scratch", 0), own = open("/proc/self/comm", O_RDONLY);
    CHECK(write(memory, "in memory", 9) == 9 && pthread_setname_np(pthread_self(), "renamed") == 0);
    CHECK(mkdir("below", 0755) == 0 && setrlimit(RLIMIT_NOFILE, &(struct rlimit){99, 200}) == 0);
    DIR *listing = opendir("below");
    CHECK(readdir(listing));
    umask(027);

    commit_point();
    crash_point();

    struct signalfd_siginfo taken;
    CHECK(read(signals, &taken, sizeof taken) == sizeof taken && taken.ssi_signo == SIGUSR2);
    sigaddset(&held, SIGRTMIN);
    CHECK(value == 0 && sigprocmask(SIG_UNBLOCK, &held, NULL) == 0 && value == 42 && on_own_stack);
    CHECK(timer_gettime(timer, &left) == 0 && left.it_value.tv_sec > 3000 && alarm(0) > 3000);
    CHECK(timerfd_gettime(clock, &left) == 0 && left.it_value.tv_sec > 3000);
    CHECK(timer_settime(timer, 0, &(struct itimerspec){{0, 0}, {0, 1}}, NULL) == 0);
    while (value != 7)
        usleep(100);

    struct epoll_event ready;
    eventfd_t one;
    CHECK(epoll_wait(same_set, &ready, 1, 0) == 1 && ready.data.u64 == 1ul << 40);
    CHECK(epoll_ctl(set, EPOLL_CTL_DEL, ends[0], NULL) == 0 && epoll_wait(same_set, &ready, 1, 0) == 0);
    CHECK(fcntl(set, F_GETFD) == FD_CLOEXEC && fcntl(same_set, F_GETFD) == 0);
    CHECK(eventfd_read(counter, &one) == 0 && one == 1);
    expect(ends[0], "in a pipe");
    CHECK(read(ends[0], &one, 1) == -1 && errno == EAGAIN);
    expect(half[0], "last");
    expect(half[0], "");
    expect(pair[1], "in a pair");
    CHECK(write(pair[1], "back", 4) == 4);
    expect(pair[0], "back");

    CHECK(write(client, "connected", 9) == 9);
    expect(served, "connected");
    CHECK(write(connection(AF_INET, &port, sizeof port), "by port", 7) == 7);
    expect(accept(tcp, NULL, NULL), "by port");
    CHECK(write(connection(AF_UNIX, &path, sizeof path), "by path", 7) == 7);
    expect(accept(local, NULL, NULL), "by path");
    CHECK(!exists("draft") && write(connection(AF_UNIX, &final, sizeof final), "renamed", 7) == 7);
    expect(accept(renamed, NULL, NULL), "renamed");

    struct rlimit limit;
    struct stat root;
    CHECK(flock(separate, LOCK_EX | LOCK_NB) == -1);
    CHECK(fcntl(separate, F_OFD_GETLK, &range) == 0 && range.l_type == F_WRLCK && range.l_len == 10);
    CHECK(write(locked, "x", 1) == 1 && lseek(shared, 0, SEEK_CUR) == 1 && lseek(separate, 0, SEEK_CUR) == 0);
    CHECK(lseek(memory, 0, SEEK_CUR) == 9 && lseek(memory, 0, SEEK_SET) == 0);
    expect(memory, "in memory");
    expect(own, "renamed\n");
    CHECK(readdir(listing) && !readdir(listing));
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == 99 && umask(0) == 027);
    CHECK(stat("/", &root) == 0 && root.st_uid == 0);
    puts("all is there");
}
