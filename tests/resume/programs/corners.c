/* Corners of the kernel, one for each argument. Each begins before the commit, and checks after the
 * crash point that all is as in an undisturbed run. */
#include "steps.h"
#include <dirent.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { PAGE = 4096, LEN = 4 << 20 };

static char *filled(char byte) {
    char *memory = mmap(NULL, LEN, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memset(memory, byte, LEN);
}

static int is_readable(const char *address) {
    int ends[2];
    return pipe(ends) == 0 && write(ends[1], address, 1) == 1;
}

static long locked_kibibytes(void) {
    char text[4096] = {0};
    CHECK(read(open("/proc/self/status", O_RDONLY), text, sizeof text - 1) > 0);
    return atol(strstr(text, "VmLck:") + 6);
}

static void settings(void) {
    enum { INSTALL_GUARD = 102, INTERLEAVE = 3, GET_PERMISSIONS = 0x1022, REQUEST_PERMISSION = 0x1023, TILES = 18 };
    char *memory = filled(1);
    unsigned long permissions = 0, nodes = 1;
    int policy = 0, has_guard = madvise(memory + PAGE, PAGE, INSTALL_GUARD) == 0;
    int has_policy = syscall(SYS_set_mempolicy, INTERLEAVE, &nodes, 64) == 0;
    int has_tiles = syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILES) == 0;
    CHECK(mlock(memory + 8 * PAGE, 4 * PAGE) == 0 && setpriority(PRIO_PROCESS, 0, 19) == 0);
    CHECK(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}) == 0);
    commit_point();
    crash_point();
    CHECK(is_readable(memory + PAGE) != has_guard && memory[0] == 1 && memory[2 * PAGE] == 1);
    CHECK(locked_kibibytes() == 16 && getpriority(PRIO_PROCESS, 0) == 19 && sched_getscheduler(0) == SCHED_BATCH);
    syscall(SYS_get_mempolicy, &policy, NULL, 0, NULL, 0);
    syscall(SYS_arch_prctl, GET_PERMISSIONS, &permissions);
    CHECK((policy == INTERLEAVE) == has_policy && (int)(permissions >> TILES & 1) == has_tiles);
}

static void commit_now(void) { CHECK(syscall(SYS_prctl, 'N' << 24 | 'V' << 16 | 'T' << 8 | 'C') == 0); }

/* Between two commits, pages go away or move without a write to them. */
static void pages_that_move(void) {
    char *dropped = filled('d'), *freed = filled('f'), *moved = filled('m'), *target = filled('t');
    char *forked = filled('k'), *left = filled('l'), *taker = filled('w');
    char *file = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, open("/proc/self/exe", O_RDONLY), 0);
    file[1] = 'z';
    commit_now();
    CHECK(madvise(dropped, LEN, MADV_DONTNEED) == 0 && madvise(file, PAGE, MADV_DONTNEED) == 0);
    CHECK(madvise(freed, LEN, MADV_FREE) == 0);
    freed[0] = 'F';
    CHECK(madvise(freed, LEN, MADV_PAGEOUT) == 0);
    char last = freed[LEN - 1];
    CHECK(mremap(moved, LEN, LEN, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
    CHECK(mremap(left, LEN, LEN, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, taker) == taker);
    if (fork() == 0)
        _exit(0);
    wait(NULL);
    forked[0] = 'K';
    commit_point();
    crash_point();
    CHECK(dropped[9] == 0 && freed[0] == 'F' && freed[LEN - 1] == last && target[9] == 'm');
    CHECK(forked[0] == 'K' && left[9] == 0 && taker[9] == 'l' && file[1] == 'E');
}

/* There is enough of it for several threads to restore. */
static void protected_memory(void) {
    char *memory[8];
    for (int i = 0; i < 8; i++)
        CHECK(mprotect(memory[i] = filled(i + 1), LEN, i % 2 ? PROT_READ : PROT_NONE) == 0);
    commit_point();
    crash_point();
    for (int i = 0; i < 8; i++) {
        CHECK(is_readable(memory[i]) == i % 2 && mprotect(memory[i], LEN, PROT_READ) == 0);
        CHECK(memory[i][0] == i + 1 && memory[i][LEN - 1] == i + 1);
    }
}

static int ends[2];
static char bytes[1 << 20];

static void *dawdle(void *unused) {
    static char taken[sizeof bytes];
    usleep(50000), commit_now();
    CHECK(recv(ends[1], taken, sizeof taken, MSG_WAITALL) == sizeof taken && taken[sizeof taken - 1] == 'z');
    CHECK(write(ends[1], "abc", 3) == 3);
    usleep(50000), commit_now();
    CHECK(write(ends[1], "def", 3) == 3);
    usleep(50000), commit_now();
    CHECK(write(ends[1], "g", 1) == 1);
    return unused;
}

/* Another thread commits while each of these calls waits. */
static void long_messages(void) {
    pthread_t other;
    struct iovec pieces[] = {{bytes, 2}, {bytes + 2, sizeof bytes - 2}};
    struct mmsghdr message = {{.msg_iov = pieces, .msg_iovlen = 2}, 0};
    bytes[sizeof bytes - 1] = 'z';
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && pthread_create(&other, NULL, dawdle, NULL) == 0);
    CHECK(sendmsg(ends[0], &message.msg_hdr, 0) == sizeof bytes);
    pieces[1].iov_len = 4;
    CHECK(recvmsg(ends[0], &message.msg_hdr, MSG_WAITALL) == 6 && strcmp(bytes, "abcdef") == 0);
    CHECK(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){100, 0}, 16) == 0);
    CHECK(recvmmsg(ends[0], &message, 1, 0, NULL) == 1 && bytes[0] == 'g');
    commit_point();
    crash_point();
}

/* The rest need "a" and "b" to be fresh file systems. */
static char *map_new(const char *path, int flags, int *fd) {
    CHECK((*fd = open(path, flags | O_RDWR, 0644)) >= 0 && ftruncate(*fd, PAGE) == 0);
    return mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
}

static void equal_inode_numbers(void) {
    int fd;
    char *first = map_new("a/file", O_CREAT, &fd), *second = map_new("b/file", O_CREAT, &fd);
    CHECK(unlink("a/file") == 0 && unlink("b/file") == 0);
    *first = 'a', *second = 'b';
    commit_point();
    crash_point();
    CHECK(*first == 'a' && *second == 'b');
}

static void mapped_and_then_named(void) {
    char path[32], got[3] = {0};
    int fd;
    char *memory = map_new("a", O_TMPFILE, &fd);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    CHECK(linkat(AT_FDCWD, path, AT_FDCWD, "a/final", AT_SYMLINK_FOLLOW) == 0 && close(fd) == 0);
    memory[0] = '1';
    commit_point();
    crash_point();
    memory[1] = '2';
    CHECK(read(open("a/final", O_RDONLY), got, 2) == 2 && strcmp(got, "12") == 0);
}

/* Lists the 1500 files of "a/queue", and takes them away if told to. */
static void work_through(int removes) {
    static char seen[1501];
    DIR *queue = opendir("a/queue");
    int count = 0;
    for (struct dirent *entry; (entry = readdir(queue));) {
        if (entry->d_name[0] == '.')
            continue;
        CHECK(!seen[atoi(entry->d_name)]++ && (!removes || unlinkat(dirfd(queue), entry->d_name, 0) == 0));
        if (++count == 200)
            commit_point();
        if (count == 700)
            crash_point();
    }
    CHECK(count == 1500);
}

static void listed(void) { work_through(0); }
static void consumed(void) { work_through(1); }

int main(int count, char **words) {
#define CASE(name) if (count == 2 && strcmp(words[1], #name) == 0) return name(), 0
    CASE(settings);
    CASE(pages_that_move);
    CASE(protected_memory);
    CASE(long_messages);
    CASE(equal_inode_numbers);
    CASE(mapped_and_then_named);
    CASE(listed);
    CASE(consumed);
    CHECK(!"a known case");
}
