/* What the processes of a job share or know of each other, one case for each argument. Each is set
 * up before the commit, and checks after the crash point that all is as in an undisturbed run. */
#include "steps.h"
#include <arpa/inet.h>
#include <mqueue.h>
#include <poll.h>
#include <pty.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <utmp.h>

enum { PAGE = 4096, MIB = 1 << 20 };

/* Children wait at a gate until the first process is past its crash point. */
static int gate[2], ready[2];

static void say(int fd, const char *text) { CHECK(write(fd, text, strlen(text)) == (ssize_t)strlen(text)); }

static void hear(int fd, const char *text) {
    char got[64] = {0};
    for (size_t have = 0; have < strlen(text); have = strlen(got))
        CHECK(read(fd, got + have, strlen(text) - have) > 0);
    CHECK(strcmp(got, text) == 0);
}

static void wait_at_gate(void) {
    say(ready[1], "r");
    hear(gate[0], "g");
}

/* The commit comes when `count` children are at the gate, which opens after the crash. */
static void interlude(int count) {
    for (int i = 0; i < count; i++)
        hear(ready[0], "r");
    commit_point();
    crash_point();
    for (int i = 0; i < count; i++)
        say(gate[1], "g");
}

static void reap(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* Forks a child that runs the statements and exits. */
#define CHILD(...) ({ pid_t child_ = fork(); if (!child_) { __VA_ARGS__; _exit(0); } child_; })

static void keeps_its_ids(void) {
    pid_t id = getpid(), group = getpgrp(), session = getsid(0);
    char path[64];
    int shown;
    wait_at_gate();
    CHECK(getpid() == id && getpgrp() == group && getsid(0) == session && kill(-group, 0) == 0);
    snprintf(path, sizeof path, "/proc/%d/comm", id);
    CHECK((shown = open(path, O_RDONLY)) >= 0);
    hear(shown, "family\n");
    say(ready[1], "d");
}

static void sessions_groups_and_orphans(void) {
    pid_t first = getpid();
    pid_t leader = CHILD(
        pid_t early = CHILD(wait_at_gate(); CHECK(getsid(0) != getppid()));
        CHECK(setsid() > 0);
        pid_t grouped = CHILD(CHECK(setpgid(0, 0) == 0); keeps_its_ids());
        setpgid(grouped, grouped);
        pid_t joined = CHILD(CHECK(setpgid(0, grouped) == 0); keeps_its_ids());
        reap(CHILD(CHECK(setpgid(0, 0) == 0); CHILD(keeps_its_ids())));
        keeps_its_ids();
        CHECK(getppid() == first);
        reap(early), reap(joined), reap(grouped));
    reap(CHILD(CHECK(setsid() > 0); CHILD(keeps_its_ids())));
    interlude(6);
    hear(ready[0], "ddddd");
    reap(leader);
    CHECK(wait(NULL) < 0 && errno == ECHILD);
}

static volatile sig_atomic_t told;
static void note(int signal) { told += signal == SIGCHLD; }

static void zombies_and_stopped_children(void) {
    siginfo_t info;
    int status;
    pid_t exited = CHILD(_exit(7)), killed = CHILD(raise(SIGTERM));
    pid_t seen = CHILD(raise(SIGSTOP)), unseen = CHILD(raise(SIGSTOP));
    CHECK(waitid(P_PID, exited, &info, WEXITED | WNOWAIT) == 0);
    CHECK(waitid(P_PID, killed, &info, WEXITED | WNOWAIT) == 0);
    CHECK(waitid(P_PID, unseen, &info, WSTOPPED | WNOWAIT) == 0);
    CHECK(waitpid(seen, &status, WUNTRACED) == seen);
    signal(SIGCHLD, note);
    interlude(0);
    CHECK(told == 0 && waitpid(seen, &status, WUNTRACED | WNOHANG) == 0);
    CHECK(waitpid(unseen, &status, WUNTRACED | WNOHANG) == unseen && WIFSTOPPED(status));
    CHECK(waitpid(exited, &status, WNOHANG) == exited && WEXITSTATUS(status) == 7);
    CHECK(waitid(P_ALL, 0, &info, WEXITED) == 0 && info.si_pid == killed && info.si_status == SIGTERM);
    CHECK(kill(seen, SIGCONT) == 0 && kill(unseen, SIGCONT) == 0);
    reap(seen), reap(unseen);
}

static void the_first_process_has_ended(void) {
    pid_t first = getpid();
    if (fork() > 0)
        exit(0);
    while (getppid() == first)
        usleep(1000);
    interlude(0);
}

static void signals_between_them(void) {
    sigset_t set;
    siginfo_t info;
    CHECK(sigemptyset(&set) == 0 && sigaddset(&set, SIGUSR1) == 0 && sigaddset(&set, SIGUSR2) == 0);
    CHECK(sigprocmask(SIG_BLOCK, &set, NULL) == 0 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    pid_t child = CHILD(
        CHILD(prctl(PR_SET_PDEATHSIG, SIGUSR2); wait_at_gate(); CHECK(sigwaitinfo(&set, NULL) == SIGUSR2));
        kill(getppid(), SIGUSR1); wait_at_gate(); kill(getppid(), SIGUSR2));
    interlude(2);
    CHECK(sigwaitinfo(&set, &info) == SIGUSR1 && info.si_pid == child);
    CHECK(sigwaitinfo(&set, &info) == SIGUSR2 && info.si_pid == child);
    reap(child);
    CHECK(wait(&info.si_code) > 0 && info.si_code == 0);
}

static void offsets_and_locks(void) {
    int shared = open("file", O_RDWR | O_CREAT, 0644), apart = open("file", O_RDWR);
    struct flock range = {.l_type = F_WRLCK, .l_len = 1};
    CHECK(flock(shared, LOCK_EX) == 0 && pwrite(shared, "abcd", 4, 0) == 4);
    pid_t child = CHILD(CHECK(fcntl(apart, F_SETLK, &range) == 0); wait_at_gate(); hear(shared, "ab");
                        say(ready[1], "d"); wait_at_gate());
    interlude(1);
    hear(ready[0], "d"), hear(shared, "cd"), hear(apart, "abcd");
    CHECK(flock(apart, LOCK_EX | LOCK_NB) < 0 && fcntl(apart, F_SETLK, &range) < 0);
    say(gate[1], "g"), reap(child);
}

static void named_pipes(void) {
    CHECK(mkfifo("fifo", 0600) == 0);
    pid_t child = CHILD(int fd = open("fifo", O_WRONLY); say(fd, "before"); wait_at_gate(); say(fd, "after"));
    int fd = open("fifo", O_RDONLY);
    interlude(1);
    hear(fd, "beforeafter"), reap(child);
    CHECK(read(fd, &fd, 1) == 0);
}

/* Sends `fd`, or receives one if that is negative. */
static int pass(int socket, int fd) {
    union { struct cmsghdr header; char bytes[CMSG_SPACE(sizeof fd)]; } control = {
        .header = {CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){'x'}, 1}, .msg_iovlen = 1,
                             .msg_control = &control, .msg_controllen = sizeof control};
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    CHECK((fd < 0 ? recvmsg(socket, &message, 0) : sendmsg(socket, &message, 0)) == 1);
    memcpy(&fd, CMSG_DATA(&control.header), sizeof fd);
    return fd;
}

static void unix_sockets(void) {
    struct sockaddr_un address = {AF_UNIX, "socket"};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0), packets[2], ends[2];
    char bytes[8];
    CHECK(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, packets) == 0);
    pid_t child = CHILD(
        int fd = socket(AF_UNIX, SOCK_STREAM, 0);
        CHECK(connect(fd, (void *)&address, sizeof address) == 0 && pipe(ends) == 0);
        say(ends[1], "in flight"), say(fd, "one"), close(pass(fd, ends[0])), say(fd, "two");
        say(packets[0], "a"), say(packets[0], "bc");
        wait_at_gate(); say(ends[1], "!"); hear(fd, "back"));
    int fd = accept(listener, NULL, NULL);
    interlude(1);
    hear(fd, "one"), hear(pass(fd, -1), "in flight!"), hear(fd, "two"), say(fd, "back");
    CHECK(read(packets[1], bytes, 8) == 1 && read(packets[1], bytes, 8) == 2);
    reap(child);
    CHECK(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof address) == 0);
}

/* The sender fills both buffers, and has closed its direction. */
static void tcp(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    static uint64_t words[MIB / 4];
    uint64_t state = 1;
    CHECK(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
    CHECK(getsockname(listener, (void *)&address, &(socklen_t){sizeof address}) == 0);
    pid_t child = CHILD(
        int fd = socket(AF_INET, SOCK_STREAM, 0);
        for (size_t i = 0; i < MIB / 4; i++) words[i] = next_random(&state);
        CHECK(connect(fd, (void *)&address, sizeof address) == 0);
        ssize_t sent = send(fd, words, sizeof words, MSG_DONTWAIT);
        CHECK(sent > 1 << 16 && shutdown(fd, SHUT_WR) == 0);
        wait_at_gate(); CHECK(write(ready[1], &sent, 8) == 8); hear(fd, "thanks"));
    int fd = accept(listener, NULL, NULL);
    ssize_t sent;
    interlude(1);
    CHECK(read(ready[0], &sent, 8) == 8 && recv(fd, words, sizeof words, MSG_WAITALL) == sent);
    for (ssize_t i = 0; i < sent / 8; i++)
        CHECK(words[i] == next_random(&state));
    say(fd, "thanks"), reap(child);
    CHECK(connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address) == 0);
}

/* After a resume the sender ends, and leaves bytes that the kernel has yet to deliver. */
static void tcp_left_behind(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    static char bytes[4 * MIB];
    ssize_t sent;
    CHECK(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
    CHECK(getsockname(listener, (void *)&address, &(socklen_t){sizeof address}) == 0);
    pid_t child = CHILD(
        int fd = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(close(listener) == 0 && connect(fd, (void *)&address, sizeof address) == 0);
        wait_at_gate();
        sent = send(fd, bytes, sizeof bytes, MSG_DONTWAIT);
        CHECK(sent > 0 && write(ready[1], &sent, 8) == 8));
    int fd = accept(listener, NULL, NULL);
    CHECK(close(listener) == 0);
    interlude(1);
    CHECK(read(ready[0], &sent, 8) == 8);
    reap(child), usleep(300000), fputs("the sender has ended\n", stderr);
    while (!exists("last"))
        usleep(2000);
    CHECK(recv(fd, bytes, sizeof bytes, MSG_WAITALL) == sent);
}

static void terminals(void) {
    int master, slave;
    struct winsize size = {.ws_row = 33};
    CHECK(openpty(&master, &slave, NULL, NULL, &size) == 0);
    pid_t child = CHILD(
        CHECK(login_tty(slave) == 0); hear(0, "first\n"); say(1, "out\n"); wait_at_gate();
        CHECK(tcgetpgrp(0) == getpid() && ioctl(0, TIOCGWINSZ, &size) == 0 && size.ws_row == 33);
        hear(open("/dev/tty", O_RDONLY), "second\nhalf and half\n"); say(1, "end"); pause());
    say(master, "first\nsecond\nhalf");
    interlude(1);
    say(master, " and half\n");
    hear(master, "first\r\nsecond\r\nhalfout\r\n and half\r\nend");
    say(master, "\3");
    CHECK(waitpid(child, &slave, 0) == child && WTERMSIG(slave) == SIGINT);
}

static long resident_pages(void *start, size_t len) {
    static unsigned char pages[1 << 18];
    long count = 0;
    CHECK(mincore(start, len, pages) == 0);
    for (size_t i = 0; i < len / PAGE; i++)
        count += pages[i] & 1;
    return count;
}

/* Each kind is large and hardly touched, and is changed again between the commit and the crash. */
static void shared_memory(void) {
    enum { LEN = 256 * MIB, KINDS = 4 };
    char name[64], *memory[KINDS];
    snprintf(name, sizeof name, "/family-%d-%f", getpid(), seconds(CLOCK_REALTIME));
    int fds[] = {-1, memfd_create("m", 0), shm_open(name, O_RDWR | O_CREAT, 0600)};
    for (int i = 0; i < 3; i++) {
        CHECK(i == 0 || ftruncate(fds[i], LEN) == 0);
        memory[i] = mmap(NULL, LEN, PROT_READ | PROT_WRITE, MAP_SHARED | (i ? 0 : MAP_ANONYMOUS), fds[i], 0);
    }
    int id = shmget(IPC_PRIVATE, LEN, 0600);
    memory[3] = shmat(id, NULL, 0);
    sem_t *turn = (sem_t *)(memory[0] + 64);
    CHECK(shmctl(id, IPC_RMID, NULL) == 0 && sem_init(turn, 1, 0) == 0);
    pid_t child = CHILD(say(ready[1], "r"); CHECK(sem_wait(turn) == 0);
                        for (int i = 0; i < KINDS; i++) memory[i][LEN / 2]++);
    for (int i = 0; i < KINDS; i++)
        memory[i][LEN / 2] = 1;
    hear(ready[0], "r"), commit_point();
    for (int i = 0; i < KINDS; i++)
        memory[i][LEN / 2]++, memory[i][LEN / 4]++;
    crash_point();
    CHECK(shm_unlink(name) == 0 && sem_post(turn) == 0);
    reap(child);
    for (int i = 0; i < KINDS; i++)
        CHECK(memory[i][LEN / 2] == 3 && memory[i][LEN / 4] == 1 && resident_pages(memory[i], LEN) < 2000);
}

static void semaphores_and_queues(void) {
    struct { long type; char text[8]; } message = {5, "five"};
    char name[64];
    unsigned priority;
    snprintf(name, sizeof name, "/family-%d-%f", getpid(), seconds(CLOCK_REALTIME));
    int set = semget(ftok(".", 1), 2, IPC_CREAT | IPC_EXCL | 0600), queue = msgget(IPC_PRIVATE, 0600);
    mqd_t posix = mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, &(struct mq_attr){.mq_maxmsg = 4, .mq_msgsize = 8});
    CHECK(semctl(set, 1, SETVAL, 3) == 0 && msgsnd(queue, &message, 8, 0) == 0);
    CHECK(mq_send(posix, "low", 4, 1) == 0 && mq_send(posix, "high", 5, 2) == 0);
    pid_t child = CHILD(say(ready[1], "r"); CHECK(semop(set, &(struct sembuf){0, -1, 0}, 1) == 0));
    hear(ready[0], "r"), commit_point();
    int later = semget(ftok(".", 2), 1, IPC_CREAT | IPC_EXCL | 0600);
    CHECK(later >= 0 && semctl(set, 1, GETVAL) == 3 && semctl(set, 1, SETVAL, 9) == 0);
    CHECK(msgrcv(queue, &message, 8, 5, IPC_NOWAIT) == 8 && strcmp(message.text, "five") == 0);
    CHECK(mq_receive(posix, message.text, 8, &priority) == 5 && priority == 2);
    crash_point();
    CHECK(semget(ftok(".", 1), 0, 0) == set && semop(set, &(struct sembuf){0, 1, 0}, 1) == 0);
    reap(child);
    CHECK(semctl(set, 0, IPC_RMID) == 0 && semctl(later, 0, IPC_RMID) == 0);
    CHECK(msgctl(queue, IPC_RMID, NULL) == 0 && mq_unlink(name) == 0);
}

static void pidfds_events_and_watches(void) {
    struct { struct inotify_event event; char name[64]; } change;
    int counter = eventfd(0, 0), watcher = inotify_init(), set = epoll_create1(0);
    CHECK(mkdir("watched", 0755) == 0 && inotify_rm_watch(watcher, inotify_add_watch(watcher, ".", IN_MOVE)) == 0);
    CHECK(read(watcher, &change, sizeof change) > 0 && inotify_add_watch(watcher, "watched", IN_CREATE) == 2);
    pid_t gone = CHILD(), child = CHILD(wait_at_gate(); eventfd_write(counter, 4); creat("watched/new", 0644));
    struct pollfd pidfds[] = {{syscall(SYS_pidfd_open, gone, 0), POLLIN, 0}, {syscall(SYS_pidfd_open, child, 0), POLLIN, 0}};
    struct epoll_event event = {EPOLLIN, {.u64 = 77}};
    eventfd_t value;
    CHECK(epoll_ctl(set, EPOLL_CTL_ADD, counter, &event) == 0);
    reap(gone), interlude(1);
    CHECK(poll(pidfds, 1, 0) == 1 && poll(pidfds + 1, 1, -1) == 1);
    CHECK(epoll_wait(set, &event, 1, 0) == 1 && event.data.u64 == 77 && eventfd_read(counter, &value) == 0 && value == 4);
    CHECK(read(watcher, &change, sizeof change) > 0 && change.event.wd == 2 && strcmp(change.event.name, "new") == 0);
    reap(child);
}

static long kibibytes(const char *key) {
    char text[4096] = {0};
    int fd = open("/proc/self/smaps_rollup", O_RDONLY);
    CHECK(read(fd, text, sizeof text - 1) > 0 && close(fd) == 0);
    return atol(strstr(text, key) + strlen(key));
}

/* Each side has changed, or dropped, pages of its own since the fork. */
static void forked_pages(void) {
    enum { LEN = 32 * MIB, WORKERS = 4 };
    char *memory = mmap(NULL, LEN, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pid_t workers[WORKERS];
    CHECK(madvise(memory, LEN, MADV_NOHUGEPAGE) == 0 || errno == EINVAL);
    memset(memory, 1, LEN);
    for (int i = 0; i < WORKERS; i++)
        workers[i] = CHILD(
            memory[i * PAGE] = 2; madvise(memory + 9 * PAGE, PAGE, MADV_DONTNEED); wait_at_gate();
            CHECK(kibibytes("Private_Dirty:") < LEN / 8 / 1024);
            for (int at = 0; at < LEN / PAGE; at++) CHECK(memory[at * PAGE] == (at == i ? 2 : at != 9)));
    memory[20 * PAGE] = 3;
    interlude(WORKERS);
    for (int i = 0; i < WORKERS; i++)
        reap(workers[i]);
    CHECK(memory[0] == 1 && memory[20 * PAGE] == 3);
}

static double burn(void) {
    while (seconds(CLOCK_PROCESS_CPUTIME_ID) < 0.1) {}
    return seconds(CLOCK_THREAD_CPUTIME_ID);
}

static void processor_time(void) {
    struct rusage used;
    pid_t child = CHILD(burn(); wait_at_gate());
    double before = burn();
    interlude(1);
    CHECK(seconds(CLOCK_THREAD_CPUTIME_ID) >= before && clock() >= before * CLOCKS_PER_SEC);
    CHECK(wait4(child, NULL, 0, &used) == child && used.ru_utime.tv_usec + used.ru_stime.tv_usec >= 100000);
    CHECK(getrusage(RUSAGE_CHILDREN, &used) == 0 && used.ru_utime.tv_usec + used.ru_stime.tv_usec >= 100000);
}

int main(int count, char **words) {
    CHECK(pipe(gate) == 0 && pipe(ready) == 0);
#define CASE(name) if (count == 2 && strcmp(words[1], #name) == 0) return name(), puts(#name), 0
    CASE(sessions_groups_and_orphans);
    CASE(zombies_and_stopped_children);
    CASE(the_first_process_has_ended);
    CASE(signals_between_them);
    CASE(offsets_and_locks);
    CASE(named_pipes);
    CASE(unix_sockets);
    CASE(tcp);
    CASE(tcp_left_behind);
    CASE(terminals);
    CASE(shared_memory);
    CASE(semaphores_and_queues);
    CASE(pidfds_events_and_watches);
    CASE(forked_pages);
    CASE(processor_time);
    CHECK(!"a known case");
}
