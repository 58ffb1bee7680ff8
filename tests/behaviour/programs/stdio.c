/* Threads share streams without a lock of their own, and grow buffers that libc allocated. */
#include "check.h"

static FILE *stream;
static int lines;

static void *print(void *index) {
    for (int i = 0; i < 1000; i++) {
        fprintf(stream, "a line from thread %ld\n", (intptr_t)index);
        puts("the same from all");
    }
    return NULL;
}

static void *scan(void *unused) {
    size_t size = 2;
    char *line = malloc(size);
    while (getline(&line, &size, stream) > 0) {
        CHECK(strlen(line) == 21 && strncmp(line, "a line from thread ", 19) == 0);
        __atomic_add_fetch(&lines, 1, __ATOMIC_RELAXED);
    }
    free(line);
    return unused;
}

int main(void) {
    stream = tmpfile();
    setbuf(stream, persistent(BUFSIZ));
    setbuffer(stdout, persistent(PAGE), PAGE);
    in_threads(4, print);
    rewind(stream);
    in_threads(4, scan);
    CHECK(lines == 4000);
}
