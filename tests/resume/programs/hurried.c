/* Makes so many calls on files that it gets an agent, and fails if it can tell: hurried CASE. */
#include "steps.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>

static const char *name(const char *directory, long number) {
    static __thread char text[64];
    sprintf(text, "%s/%ld", directory, number);
    return text;
}

static int has_agent(void) {
    static char maps[1 << 16];
    size_t len = 0;
    int fd = open("/proc/self/maps", O_RDONLY);
    for (ssize_t got; (got = read(fd, maps + len, sizeof maps - 1 - len)) > 0;)
        len += (size_t)got;
    maps[len] = 0;
    CHECK(close(fd) == 0);
    return strstr(maps, "memfd:nvthreads") != NULL;
}

/* As rsync does it: under another name first. */
static void put(const char *directory, long number) {
    char part[64];
    sprintf(part, "%s/part", directory);
    int fd = open(part, O_WRONLY | O_CREAT | O_EXCL, 0600);
    CHECK(fd >= 0 && pwrite(fd, &number, sizeof number, 0) == sizeof number);
    CHECK(fchmod(fd, 0640) == 0 && close(fd) == 0 && rename(part, name(directory, number)) == 0);
}

static void read_until_it_has_an_agent(void) {
    while (!has_agent())
        for (int i = 0; i < 100; i++)
            CHECK(close(open("hurried", O_RDONLY)) == 0);
}

/* The test stops the tracer once "ready" exists, and then makes "stopped". */
static void await_the_stop(void) {
    CHECK(mkdir("ready", 0700) == 0);
    while (!exists("stopped"))
        usleep(500);
}

/* Tells the test without a call that the tracer sees. */
static void crash_unseen(int signs) {
    CHECK(write(signs, "done", 4) == 4);
    if (!exists("again"))
        pause();
}

static void made_unseen(void) {
    int signs = open("signs", O_WRONLY | O_APPEND);
    CHECK(mkdir("files", 0700) == 0);
    commit_point();
    long count = 0;
    while (count < 300 || !has_agent())
        put("files", count++);
    for (long end = count + 900; count < end; count++)
        CHECK(mkdir(name("files", count), 0700) == 0);
    for (long end = count + 200; count < end;)
        put("files", count++);
    await_the_stop();
    for (long end = count + 50; count < end;)
        put("files", count++);
    CHECK(mkdir("files/last", 0700) == 0);
    put("files/last", 0);
    crash_unseen(signs);
}

static void removed_unseen(void) {
    int signs = open("signs", O_WRONLY | O_APPEND);
    commit_point();
    for (long i = 0; i < 1000; i++) {
        if (i == 950)
            await_the_stop();
        CHECK(unlink(name("files", i)) == 0);
    }
    crash_unseen(signs);
}

/* Each of these must end the permits, or a rollback would take an old file for a new one. */
static void old_files_take_new_names(void) {
    char text[4] = "";
    CHECK(mkdir("old", 0700) == 0 && mkdir("files", 0700) == 0);
    for (long i = 0; i < 3; i++)
        put("old", i);
    commit_point();
    for (long i = 0, value; i < 3; i++) {
        struct stat found;
        int fd = open(name("old", i), O_RDONLY);
        CHECK(read(fd, &value, sizeof value) == sizeof value && value == i);
        CHECK(fstat(fd, &found) == 0 && (found.st_mode & 0777) == 0640 && close(fd) == 0);
    }
    CHECK(!exists("moved") && !exists("files/0"));
    int old[3];
    for (long i = 0; i < 3; i++)
        old[i] = open(name("old", i), O_RDWR);
    for (long i = 0, count = 0; i < 3; i++) {
        for (long end = count + 300; count < end;)
            put("files", count++);
        const char *newest = strdup(name("files", count - 1));
        if (i == 0)
            CHECK(rename("old/0", newest) == 0);
        else if (i == 1)
            CHECK(unlink(newest) == 0 && link("old/1", newest) == 0);
        else
            CHECK(rename("files", "moved") == 0 && rename("old", "files") == 0 &&
                  rename("files/2", newest) == 0);
        CHECK(fchmod(old[i], 0600) == 0 && pwrite(old[i], text, 4, 0) == 4);
    }
    put("moved", 5000);
    CHECK(has_agent());
    crash_point();
}

/* Random writes reach chunks that have been saved, and others that have not. */
static void scattered_writes(void) {
    enum { SLOTS = 3 << 10, GAP = 50000 };
    int fd = open("data", O_RDWR | O_CREAT, 0600);
    for (long i = 0; i < SLOTS; i++)
        CHECK(pwrite(fd, &i, sizeof i, i * GAP) == sizeof i);
    commit_point();
    for (long i = 0, value; i < SLOTS; i++)
        CHECK(pread(fd, &value, sizeof value, i * GAP) == sizeof value && value == i);
    static const char zeros[GAP];
    for (uint64_t state = 1, i = 0; i < 3000; i++) {
        long slot = (long)(next_random(&state) % 30 * 101 + i / 1000);
        CHECK(pwrite(fd, zeros, i % 2 ? GAP : 8, slot * GAP + (long)i % 8) > 0);
    }
    CHECK(has_agent());
    crash_point();
}

/* One call with a pattern in each register that it must keep. */
static long guarded_open(const char *path, long flags) {
    long result, wrong;
    register long mode __asm__("r10") = 0600;
    __asm__ volatile(".irp r, rbx, r8, r9, r12, r13, r14, r15\n mov $0x1234, %%\\r\n .endr\n"
                     ".irp n, 0, 1, 2, 3, 7, 15\n movq %%rbx, %%xmm\\n\n .endr\n"
                     "mov %%rbx, -128(%%rsp)\n"
                     "mov $257, %%eax\n syscall\n cmp $-4096, %%rax\n"
                     "mov -128(%%rsp), %%rcx\n xor %%rbx, %%rcx\n"
                     ".irp r, r8, r9, r12, r13, r14, r15\n xor %%rbx, %%\\r\n or %%\\r, %%rcx\n .endr\n"
                     ".irp n, 0, 1, 2, 3, 7, 15\n movq %%xmm\\n, %%r8\n xor %%rbx, %%r8\n or %%r8, %%rcx\n .endr\n"
                     "xor $0x1234, %%rbx\n or %%rbx, %%rcx\n xor $0600, %%r10\n or %%r10, %%rcx\n"
                     : "=&a"(result), "=&c"(wrong), "+r"(mode)
                     : "D"((long)AT_FDCWD), "S"(path), "d"(flags)
                     : "rbx", "r8", "r9", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1", "xmm2",
                       "xmm3", "xmm7", "xmm15", "memory", "cc");
    CHECK(wrong == 0);
    return result;
}

static void on_tick(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    int saved = errno;
    /* Programs and libraries lie below or above the agent. */
    long at = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] >> 40;
    CHECK(at < 0x61 || at > 0x69);
    CHECK(close(open("hurried", O_RDONLY)) == 0);
    errno = saved;
}

enum { STORM = 4000 };

static void *work_in_a_storm(void *directory) {
    char fresh[16];
    sprintf(fresh, "%s.new", (char *)directory);
    CHECK(mkdir(fresh, 0700) == 0);
    for (long i = 0; i < STORM; i++) {
        CHECK(close((int)guarded_open(name(fresh, i), O_WRONLY | O_CREAT | O_EXCL)) == 0);
        CHECK(close((int)guarded_open(name(fresh, i), O_RDONLY)) == 0);
    }
    for (long i = 0; i < STORM; i++)
        CHECK(unlink(name(directory, i)) == 0);
    CHECK(rmdir(directory) == 0);
    return NULL;
}

/* Signals strike at any instruction of the agent. Each call must be made exactly once. */
static void storm(void) {
    commit_point();
    struct sigaction action = {.sa_sigaction = on_tick, .sa_flags = SA_SIGINFO};
    struct itimerval often = {{0, 150}, {0, 150}}, never = {0};
    CHECK(sigaction(SIGALRM, &action, NULL) == 0 && setitimer(ITIMER_REAL, &often, NULL) == 0);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work_in_a_storm, "a") == 0);
    work_in_a_storm("b");
    CHECK(pthread_join(thread, NULL) == 0 && setitimer(ITIMER_REAL, &never, NULL) == 0);
    CHECK(has_agent());
    crash_point();
}

static void forks(void) {
    commit_point();
    read_until_it_has_an_agent();
    pid_t child = fork();
    const char *directory = child ? "parent" : "child";
    CHECK(mkdir(directory, 0700) == 0);
    for (long i = 0; i < 500; i++)
        put(directory, i);
    int status;
    if (child == 0)
        _exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    crash_point();
}

static void *open_the_pipe(void *unused) {
    CHECK(close(open("pipe", O_RDONLY)) == 0);
    return unused;
}

/* The commit finds a thread waiting in a call that the agent has made, and a child with an agent. */
static void committed_with_an_agent(void) {
    static char before[256];
    memcpy(before, (void *)open, sizeof before);
    CHECK(mkfifo("pipe", 0600) == 0);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, open_the_pipe, NULL) == 0);
    CHECK(close(open("pipe", O_WRONLY)) == 0 && pthread_join(thread, NULL) == 0);
    read_until_it_has_an_agent();
    for (int i = 0; i < 1000; i++)
        CHECK(close(open("hurried", O_RDONLY)) == 0);
    CHECK(memcmp(before, (void *)open, sizeof before) != 0);
    pid_t child = fork();
    if (child == 0) {
        while (!exists("again"))
            usleep(2000);
        _exit(has_agent() || close(open("hurried", O_RDONLY)));
    }
    CHECK(pthread_create(&thread, NULL, open_the_pipe, NULL) == 0);
    usleep(20000);
    commit_point();
    CHECK(!has_agent() && memcmp(before, (void *)open, sizeof before) == 0);
    CHECK(close(open("pipe", O_WRONLY)) == 0 && pthread_join(thread, NULL) == 0);
    crash_point();
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void calls_fail_as_ever(void) {
    CHECK(mkdir("files", 0700) == 0 && mkfifo("pipe", 0600) == 0);
    commit_point();
    for (long i = 0; i < 500; i++)
        put("files", i);
    CHECK(has_agent());
    CHECK(open("files/7", O_WRONLY | O_CREAT | O_EXCL, 0600) == -1 && errno == EEXIST);
    CHECK(open("files/none/7", O_WRONLY | O_CREAT, 0600) == -1 && errno == ENOENT);
    CHECK(open("files/new/", O_WRONLY | O_CREAT, 0600) == -1 && errno == EISDIR);
    CHECK(open("none", O_RDONLY) == -1 && errno == ENOENT);
    CHECK(pwrite(-1, "", 1, 0) == -1 && errno == EBADF);
    struct sigaction action = {.sa_handler = do_nothing};
    struct itimerval soon = {{0, 20000}, {0, 20000}}, never = {0};
    CHECK(sigaction(SIGALRM, &action, NULL) == 0 && setitimer(ITIMER_REAL, &soon, NULL) == 0);
    CHECK(open("pipe", O_RDONLY) == -1 && errno == EINTR);
    CHECK(setitimer(ITIMER_REAL, &never, NULL) == 0);
    const char *nowhere = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(signal(SIGSEGV, SIG_IGN) != SIG_ERR);
    CHECK(open(nowhere, O_RDONLY) == -1 && errno == EFAULT);
    CHECK(signal(SIGSEGV, SIG_DFL) == SIG_IGN);
    put("files", 500);
    crash_point();
}

/* The agent's own calls would be fatal. */
static void confines_itself(void) {
    read_until_it_has_an_agent();
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_statx, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {4, code};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
    for (int i = 0; i < 1000; i++)
        CHECK(close(open("hurried", O_RDONLY)) == 0);
}

/* A call keeps the flags, and code may count on that. */
static void keeps_its_flags(void) {
    for (int i = 0; i < 2000; i++) {
        long fd;
        char is_set;
        __asm__ volatile("stc\n mov $257, %%eax\n syscall\n setc %1"
                         : "=&a"(fd), "=q"(is_set)
                         : "D"((long)AT_FDCWD), "S"("hurried"), "d"((long)O_RDONLY)
                         : "rcx", "r11", "memory", "cc");
        CHECK(is_set && close((int)fd) == 0);
    }
}

static void *remove_and_renew(void *unused) {
    for (long i = 0; i < STORM; i++)
        if (unlink(name("files", i)) == 0 && i % 1000 == 999)
            close(open(name("files", i), O_WRONLY | O_CREAT | O_EXCL, 0600));
    return unused;
}

/* Two processes remove the same files, and make some again. The old ones must come back. */
static void rivals(void) {
    commit_point();
    for (long i = 0; i < STORM; i++) {
        char text[16] = "";
        int fd = open(name("files", i), O_RDONLY);
        CHECK(read(fd, text, sizeof text - 1) > 0 && atol(text) == i && close(fd) == 0);
    }
    pid_t child = fork();
    remove_and_renew(NULL);
    if (child == 0)
        _exit(0);
    CHECK(wait(NULL) == child);
    crash_point();
}

static void reads_inputs(void) {
    CHECK(chdir("files") == 0);
    for (long i = 0; i < 1000; i++)
        CHECK(close(open(name("../link", i), O_RDONLY)) == 0);
    CHECK(has_agent() && chdir("..") == 0);
    commit_point();
    crash_point();
}

static void is_left_alone(void) {
    for (int i = 0; i < 2000; i++)
        CHECK(close(open("hurried", O_RDONLY)) == 0);
    CHECK(!has_agent());
}

#define CASE(function) if (!strcmp(words[1], #function)) return function(), 0

int main(int count, char **words) {
    CHECK(count == 2);
    CASE(made_unseen);
    CASE(removed_unseen);
    CASE(old_files_take_new_names);
    CASE(scattered_writes);
    CASE(storm);
    CASE(forks);
    CASE(committed_with_an_agent);
    CASE(calls_fail_as_ever);
    CASE(confines_itself);
    CASE(keeps_its_flags);
    CASE(rivals);
    CASE(reads_inputs);
    CASE(is_left_alone);
    return 2;
}
