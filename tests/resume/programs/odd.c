/* Rarer ways to use files and the kernel, one for each argument. Each begins before the commit, and
 * checks after the crash point that all is as in an undisturbed run. The file "old" holds "old". */
#include "steps.h"
#include <dirent.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>

enum { PAGE = 4096 };

static void expect(const char *path, const char *text) {
    char got[32] = {0};
    int fd = open(path, O_RDONLY);
    CHECK(pread(fd, got, strlen(text), 0) >= 0 && strcmp(got, text) == 0 && close(fd) == 0);
}

static void add_one(int fd) {
    char byte;
    CHECK(read(fd, &byte, 1) == 1 && pwrite(fd, &(char){byte + 1}, 1, 0) == 1);
}

/* SEEK_HOLE moves back from the end, if the file system has holes. */
static void hole(void) {
    int fd = open("sparse", O_RDWR | O_CREAT, 0644);
    char byte;
    CHECK(write(fd, "a", 1) == 1 && lseek(fd, 1 << 22, SEEK_SET) > 0 && write(fd, "z", 1) == 1);
    commit_point();
    off_t at = lseek(fd, 0, SEEK_HOLE);
    CHECK(pread(fd, &byte, 1, at) == 0 || byte == 0);
    CHECK(write(fd, "x", 1) == 1);
    crash_point();
}

static void directory_for_file(void) {
    commit_point();
    expect("old", "old");
    CHECK(close(creat("new", 0644)) == 0 && rename("new", "old") == 0);
    CHECK(unlink("old") == 0 && mkdir("old", 0755) == 0);
    crash_point();
}

static void written_through_a_removed_name(void) {
    int fd = open("old", O_RDWR);
    CHECK(link("old", "final") == 0 && unlink("old") == 0);
    commit_point();
    add_one(fd);
    crash_point();
    expect("final", "pld");
}

static int publish(int fd) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return linkat(AT_FDCWD, path, AT_FDCWD, "final", AT_SYMLINK_FOLLOW);
}

static void mapped_before_it_had_a_name(void) {
    int fd = open(".", O_RDWR | O_TMPFILE, 0644);
    char *bytes = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(write(fd, "a", 1) == 1 && publish(fd) == 0 && close(fd) == 0);
    commit_point();
    ++*bytes;
    crash_point();
    ++*bytes;
    expect("final", "c");
}

static void mode_of_a_nameless_file(void) {
    struct stat status;
    int fd = open(".", O_RDWR | O_TMPFILE, 0600);
    CHECK(fchmod(fd, 0444) == 0);
    commit_point();
    crash_point();
    CHECK(publish(fd) == 0 && stat("final", &status) == 0 && status.st_mode == (S_IFREG | 0444));
}

static char *map_old(int access) {
    int fd = open("old", O_RDWR);
    char *bytes = mmap(NULL, PAGE, access, MAP_SHARED, fd, 0);
    CHECK(bytes != MAP_FAILED && close(fd) == 0);
    return bytes;
}

static void mapping_that_becomes_writable(void) {
    char *bytes = map_old(PROT_READ);
    commit_point();
    CHECK(mprotect(bytes, PAGE, PROT_READ | PROT_WRITE) == 0);
    ++*bytes;
    crash_point();
    expect("old", "pld");
}

static void mapping(void) {
    char *bytes = map_old(PROT_READ | PROT_WRITE);
    ++*bytes;
    commit_point();
    ++*bytes;
    crash_point();
    expect("old", "qld");
}

static void barrier(void) {
    int has_it = syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
    commit_point();
    crash_point();
    CHECK(!has_it || syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0);
}

static void exchange(void) {
    commit_point();
    expect("old", "old");
    CHECK(close(creat("new", 0644)) == 0);
    CHECK(renameat2(AT_FDCWD, "new", AT_FDCWD, "old", RENAME_EXCHANGE) == 0);
    crash_point();
}

/* Prints the names in "many", with the commit after `count` of them or at their end. */
static void list(int count) {
    DIR *directory = opendir("many");
    for (struct dirent *entry; count-- && (entry = readdir(directory));)
        puts(entry->d_name);
    commit_point();
    crash_point();
    for (struct dirent *entry; (entry = readdir(directory));)
        puts(entry->d_name);
}

static void half_listed(void) { list(10); }
static void all_listed(void) { list(-1); }

static void root_directory(void) {
    commit_point();
    CHECK(chroot(".") == 0 && unlink("/old") == 0);
    crash_point();
}

int main(int count, char **words) {
#define CASE(name) if (count == 2 && strcmp(words[1], #name) == 0) return name(), 0
    CASE(hole);
    CASE(directory_for_file);
    CASE(written_through_a_removed_name);
    CASE(mapped_before_it_had_a_name);
    CASE(mode_of_a_nameless_file);
    CASE(mapping_that_becomes_writable);
    CASE(mapping);
    CASE(barrier);
    CASE(exchange);
    CASE(half_listed);
    CASE(all_listed);
    CASE(root_directory);
    CHECK(!"a known case");
}
