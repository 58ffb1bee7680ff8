/* Does STEPS random things to files under "tree", and prints a digest of every result and of
 * every byte that it reads back. Usage: shuffle SEED STEPS */
#include "steps.h"
#include <sys/sendfile.h>
#include <sys/uio.h>

enum { SLOTS = 6, LARGEST = 300000, WINDOW = 8192 };

static uint64_t state, digest;
static int slots[SLOTS];
static char buffer[LARGEST];
static struct { char *bytes; int fd; } view;

static uint64_t pick(uint64_t choices) { return next_random(&state) % choices; }

static long note(long result) {
    digest = digest * 1000003 + (uint64_t)(result < 0 ? -errno : result);
    return result;
}

static const char *directory(void) {
    static const char *const names[] = {"tree", "tree", "tree", "tree/a", "tree/b", "tree/a/c"};
    return names[pick(6)];
}

static const char *subdirectory(void) {
    static const char *const names[] = {"tree/a", "tree/b", "tree/a/c"};
    return names[pick(3)];
}

/* One name is not UTF-8, and one has a newline. */
static const char *file(void) {
    static const char *const names[] = {"one", "two ", "caf\xe9", "new\nline"};
    static char paths[2][64];
    static int turn;
    const char *parent = directory();
    snprintf(paths[turn ^= 1], sizeof *paths, "%s/%s", parent, names[pick(4)]);
    return paths[turn];
}

static size_t fill(void) {
    size_t length = 1 + pick(pick(8) ? 3000 : 100000);
    memset(buffer, (int)pick(256), length);
    return length;
}

static void replace(int *slot, int fd) {
    if (note(fd) >= 0) {
        close(*slot);
        *slot = fd;
    }
}

static void read_back(int fd) {
    for (long left = note(pread(fd, buffer, LARGEST, 0)); left > 0; left -= 61)
        digest = digest * 31 + (unsigned char)buffer[left - 1];
}

static void use_view(int fd) {
    struct stat status;
    if (view.bytes && pick(4)) {
        size_t at = pick(WINDOW);
        if (fstat(view.fd, &status) == 0 && (off_t)at < status.st_size)
            note((unsigned char)++view.bytes[at]);
        return;
    }
    if (view.bytes) {
        munmap(view.bytes, WINDOW);
        close(view.fd);
    }
    view.bytes = mmap(NULL, WINDOW, pick(2) ? PROT_READ : PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (view.bytes == MAP_FAILED) {
        view.bytes = NULL;
    } else {
        CHECK(mprotect(view.bytes, WINDOW, PROT_READ | PROT_WRITE) == 0);
        view.fd = dup(fd);
    }
}

static void step(void) {
    static const int modes[] = {0, 0, O_APPEND, O_TRUNC, O_EXCL};
    int *slot = &slots[pick(SLOTS)], other = slots[pick(SLOTS)];
    size_t length = fill();
    off_t offset = (off_t)pick(LARGEST / 2), from = 0;
    const char *first = file(), *second = file(), *here = subdirectory(), *there = subdirectory();
    struct iovec halves[] = {{buffer, length / 2}, {buffer, length / 2}};
    struct stat status;
    switch (pick(26)) {
    case 0: case 1: case 2: replace(slot, open(first, O_RDWR | O_CREAT | modes[pick(5)], 0644)); break;
    case 3: replace(slot, pick(4) ? dup(other) : open("tree", O_RDWR | O_TMPFILE, 0644)); break;
    case 4: case 5: case 6: note(write(*slot, buffer, length)); break;
    case 7: note(writev(*slot, halves, 2)); break;
    case 8: case 9: note(pwrite(*slot, buffer, length, offset)); break;
    case 10: note(lseek(*slot, offset, SEEK_SET)); break;
    case 11: note(lseek(*slot, -(off_t)length, pick(2) ? SEEK_CUR : SEEK_END)); break;
    case 12: note(pick(2) ? ftruncate(*slot, offset) : truncate(first, offset)); break;
    case 13: note(unlink(first)); break;
    case 14: note(rename(first, second)); break;
    case 15: note(pick(2) ? mkdir(here, 0755) : pick(2) ? rmdir(here) : rename(here, there)); break;
    case 16: note(renameat2(AT_FDCWD, first, AT_FDCWD, second, RENAME_EXCHANGE)); break;
    case 17: note(chmod(first, pick(2) ? 0600 : 0640)); break;
    case 18: note(fallocate(*slot, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, (off_t)length)); break;
    case 19: note(copy_file_range(other, &from, *slot, pick(2) ? &offset : NULL, length, 0)); break;
    case 20: note(pick(2) ? unlink("tree/link") : symlink(here, "tree/link")); break;
    case 21: note(stat(first, &status) ? -1 : status.st_size + status.st_mode); break;
    case 22: case 23: use_view(*slot); break;
    default: read_back(*slot);
    }
}

int main(int count, char **words) {
    CHECK(count == 3 && mkdir("tree", 0755) == 0);
    state = strtoul(words[1], NULL, 10);
    memset(slots, -1, sizeof slots);
    for (long done = 0; takes(done, atol(words[2])); done++) {
        step();
        printf("%ld %016lx\n", done, digest);
        if (done % 8 == 0 && fflush(stdout) == 0)
            usleep(1000);
    }
}
