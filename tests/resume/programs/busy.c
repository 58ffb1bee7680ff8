/* What the quick ways of following files and memory must not change: busy CASE. */
#include "steps.h"
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>

enum { MANY = 300, MIB = 1 << 20 };

static const char *name(int number) {
    static char text[32];
    sprintf(text, "files/%d", number);
    return text;
}

static void make_files(void) {
    CHECK(mkdir("files", 0755) == 0);
    for (int i = 0; i < MANY; i++) {
        int fd = open(name(i), O_WRONLY | O_CREAT, 0644);
        CHECK(fd >= 0 && write(fd, "old", 3) == 3 && close(fd) == 0);
    }
}

static int holds(int fd, const char *text) {
    char bytes[8] = {0};
    return pread(fd, bytes, 7, 0) >= 0 && !strcmp(bytes, text);
}

/* Only a call that really waits may fail with EINTR. */
static void signals(void) {
    make_files();
    commit_point();
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = do_nothing}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL) == 0);
    for (int i = 0; i < MANY; i++) {
        for (int again = 0; again < 50; again++)
            CHECK(close(open(again % 2 ? name(i) : "/dev/null", O_RDONLY)) == 0);
        CHECK(i % 50 || (rename(name(i), "moved") == 0 && rename("moved", name(i)) == 0));
        int fd = open(name(i), O_RDWR | O_CREAT, 0644);
        CHECK(holds(fd, "old") && close(fd) == 0 && unlink(name(i)) == 0);
    }
    CHECK(mkfifo("fifo", 0600) == 0 && open("fifo", O_RDONLY) == -1 && errno == EINTR);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL) == 0);
    crash_point();
}

/* The last of many removed files are still open or mapped, and are written to. */
static void removed_in_use(void) {
    make_files();
    int fd = open(name(MANY - 1), O_RDWR), mapped = open(name(MANY - 2), O_RDWR);
    char *bytes = mmap(NULL, 3, PROT_READ | PROT_WRITE, MAP_SHARED, mapped, 0);
    CHECK(close(mapped) == 0);
    commit_point();
    CHECK(holds(fd, "old") && bytes[0] == 'o');
    for (int i = 0; i < MANY; i++) {
        char slash[40];
        sprintf(slash, "%s/", name(i));
        CHECK(unlink(slash) == -1 && errno == ENOTDIR);
        CHECK(unlink(name(i)) == 0 && unlink(name(i)) == -1 && errno == ENOENT);
    }
    CHECK(rmdir("files") == 0 && pwrite(fd, "new", 3, 0) == 3);
    bytes[0] = 'n';
    crash_point();
}

/* The same before the commit, which must take them for files with no name. */
static void committed_in_use(void) {
    int fd = open(name(MANY - 1), O_RDWR), mapped = open(name(MANY - 2), O_RDWR);
    char *bytes = mmap(NULL, 3, PROT_READ | PROT_WRITE, MAP_SHARED, mapped, 0);
    CHECK(close(mapped) == 0 && usleep(20000) == 0);
    for (int i = 0; i < MANY; i++)
        CHECK(unlink(name(i)) == 0);
    CHECK(pwrite(fd, "new", 3, 0) == 3);
    bytes[0] = 'n';
    commit_point();
    crash_point();
    CHECK(holds(fd, "new") && !memcmp(bytes, "nld", 3) && rmdir("files") == 0);
}

/* A file that was opened as a new one, and so without a watch, is overwritten after a commit. */
static void new_then_overwritten(void) {
    int fd = open("new", O_RDWR | O_CREAT, 0644), twin = dup(fd);
    CHECK(write(fd, "old", 3) == 3);
    commit_point();
    CHECK(holds(fd, "old") && lseek(twin, 0, SEEK_SET) == 0 && write(twin, "new", 3) == 3);
    crash_point();
}

/* Old bytes are saved in turns, and in ever larger parts. */
static void large_overwrites(void) {
    static uint64_t words[20 * MIB / 8], found[20 * MIB / 8];
    uint64_t state = 1;
    for (size_t i = 0; i < sizeof words / 8; i++)
        words[i] = next_random(&state);
    for (int i = 0; i < 2; i++) {
        int fd = creat(i ? "emptied" : "patched", 0644);
        CHECK(write(fd, words, sizeof words) == sizeof words && close(fd) == 0);
    }
    commit_point();
    for (int i = 0; i < 2; i++) {
        int fd = open(i ? "emptied" : "patched", O_RDWR);
        CHECK(read(fd, found, sizeof found) == sizeof found && !memcmp(found, words, sizeof words));
        for (int patch = 0; !i && patch < 500; patch++)
            CHECK(pwrite(fd, "x", 1, (off_t)(next_random(&state) % sizeof words)) == 1);
    }
    CHECK(creat("emptied", 0644) >= 0);
    crash_point();
}

/* The names of removed files are used again, in other directories of the same name. */
static void names_used_again(void) {
    struct stat directory;
    make_files();
    commit_point();
    CHECK(stat("files", &directory) == 0 && directory.st_mode & S_IXGRP && !exists("emptied"));
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < MANY; i++)
            CHECK(holds(open(name(i), O_RDONLY), round ? "" : "old") && unlink(name(i)) == 0);
        CHECK((round ? rename("files", "emptied") : rmdir("files")) == 0 && mkdir("files", 0700) == 0);
        for (int i = 0; i < MANY; i++)
            CHECK(close(creat(name(i), 0644)) == 0);
    }
    crash_point();
}

static void many_outputs(void) {
    make_files();
    usleep(20000);
    commit_point();
    crash_point();
}

/* Each odd descriptor is a duplicate of the one before. */
static void one_file_opened_often(void) {
    int fds[MANY], status;
    CHECK(write(creat("file", 0644), "old", 3) == 3);
    for (int i = 0; i < MANY; i++)
        fds[i] = i % 2 ? dup(fds[i - 1]) : open("file", O_RDWR | O_CREAT, 0644);
    if (fork() == 0) {
        while (!exists("go"))
            usleep(2000);
        _exit(!holds(fds[0], "old") || write(fds[MANY - 1], "new", 3) != 3);
    }
    commit_point();
    CHECK(wait(&status) > 0 && status == 0);
    for (int i = 0; i < MANY - 2; i++)
        CHECK(lseek(fds[i], 1, SEEK_CUR) == 1 + i % 2);
    crash_point();
}

static long huge_kib(void) {
    long kib = 0;
    char line[128];
    FILE *sums = fopen("/proc/self/smaps_rollup", "r");
    while (fgets(line, sizeof line, sums))
        sscanf(line, "AnonHugePages: %ld", &kib);
    fclose(sums);
    return kib;
}

static void commit(void) { CHECK(prctl(0x4e565443, 0, 0, 0, 0) == 0); }

/* Prints the KiB in huge pages: at first, while they are busy, and after a rest and a split. */
static void huge_pages(void) {
    enum { LEN = 16 * MIB };
    char *memory = aligned_alloc(2 * MIB, LEN);
    madvise(memory, LEN, MADV_HUGEPAGE);
    memset(memory, 1, LEN);
    printf("%ld", huge_kib());
    for (int round = 2; round < 5; round++) {
        commit();
        memset(memory, round, LEN);
    }
    printf(" %ld", huge_kib());
    commit(), commit();
    memset(memory, 5, LEN);
    commit();
    printf(" %ld\n", huge_kib());
    commit(), commit();
    memory[MIB + 4096] = 6;
    commit_point();
    for (int i = 0; i < LEN; i++)
        CHECK(memory[i] == 5 + (i == MIB + 4096));
    crash_point();
}

#define CASE(function) if (!strcmp(words[1], #function)) return function(), 0

int main(int count, char **words) {
    CHECK(count == 2);
    CASE(signals);
    CASE(removed_in_use);
    CASE(committed_in_use);
    CASE(new_then_overwritten);
    CASE(large_overwrites);
    CASE(names_used_again);
    CASE(many_outputs);
    CASE(one_file_opened_often);
    CASE(huge_pages);
    return 2;
}
