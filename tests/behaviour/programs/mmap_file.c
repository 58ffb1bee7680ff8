/* Files that one thread maps appear in the others, also after their descriptor is closed. */
#include "check.h"

static char *shared, *copied, *readable;

static void *map(void *unused) {
    int file = open("mapped", O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(write(file, "text", 4) == 4 && ftruncate(file, 2 * PAGE) == 0);
    shared = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    copied = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    readable = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, file, 0);
    OK(close(file));
    copied[0] = 'n';
    shared[PAGE] = 's';
    return unused;
}

int main(void) {
    in_threads(1, map);
    CHECK(write(STDOUT_FILENO, readable, 4) == 4);
    CHECK(strcmp(copied, "next") == 0 && strcmp(shared, "text") == 0 && shared[PAGE] == 's');
    shared[1] = 'i';
    OK(msync(shared, PAGE, MS_SYNC));
    char text[5] = "";
    CHECK(read(open("mapped", O_RDONLY), text, 4) == 4 && strcmp(text, "tixt") == 0);
}
