/* A large private mapping of a file shows all threads one memory, whoever writes it first: a thread,
 * the kernel or a forked child. The file stays as it is. */
#include "check.h"

enum { PART = 1 << 20, SIZE = 16 * PART, THREADS = 4 };
static char *text;
static int file;

static char *map(void) {
    char *mapped = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    CHECK(mapped != MAP_FAILED);
    return mapped;
}

static void *mark(void *index) {
    for (long at = 0; at < 4 * PART; at += PAGE) text[at + (intptr_t)index]++;
    return NULL;
}

/* Whether the page is still the file's, by the name of its mapping. */
static int is_uncopied(const char *address) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[1024];
    uintptr_t end;
    do CHECK(fgets(line, sizeof line, maps) && sscanf(line, "%*x-%lx", &end) == 1);
    while (end <= (uintptr_t)address);
    OK(fclose(maps));
    return strstr(line, "/letters") != NULL;
}

int main(void) {
    static char letters[PART];
    memset(letters, 'a', PART);
    file = open("letters", O_RDWR | O_CREAT | O_TRUNC, 0600);
    for (int i = 0; i < SIZE / PART; i++) CHECK(write(file, letters, PART) == PART);
    text = map();
    CHECK(is_uncopied(text) && text[SIZE - 1] == 'a');

    in_threads(THREADS, mark);
    for (long at = 0; at < 4 * PART; at += PAGE) CHECK(memcmp(text + at, "bbbba", 5) == 0);
    CHECK(is_uncopied(text + 12 * PART));

    CHECK(read(open("/dev/zero", O_RDONLY), text + 12 * PART + 1, PART) == PART);
    CHECK(text[12 * PART] == 'a' && !text[12 * PART + 1] && !text[13 * PART] && text[13 * PART + 1] == 'a');
    OK(pipe((int *)(text + 10 * PART)));

    pid_t child = fork();
    if (child == 0) _exit(++text[SIZE - 1] != 'b' || ++text[0] != 'c');
    CHECK(exit_code_of(child) == 0 && text[SIZE - 1] == 'a' && text[0] == 'b');

    CHECK((text = mremap(text, SIZE, SIZE + PART, MREMAP_MAYMOVE)) != MAP_FAILED);
    CHECK(text[0] == 'b' && ++text[SIZE - 1] == 'b');
    OK(munmap(text, SIZE + PART));

    text = map();
    OK(mprotect(text, SIZE, PROT_READ));
    CHECK(pread(file, text, 1, 0) == -1 && errno == EFAULT);
    OK(mprotect(text, PART, PROT_READ | PROT_WRITE));
    CHECK(++text[0] == 'b' && pread(file, letters, 1, 0) == 1 && letters[0] == 'a');
}
