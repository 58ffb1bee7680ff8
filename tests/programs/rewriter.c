/* A thread rewrites whole pages in 1,000 sections, and then only computes.
 *
 *     rewriter wait|checkpoint|exit    what the main thread does then, having seen the last section
 *
 * The object "pages" ends up full of the number 1,000. */
#define _GNU_SOURCE
#include <nvthreads.h>

#include "../behaviour/programs/check.h"

enum { WORDS = 4 * PAGE / sizeof(long) };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *rewrite(void *pages) {
    for (long section = 1; section <= 1000; section++) {
        OK(pthread_mutex_lock(&lock));
        for (int i = 0; i < WORDS; i++) ((long *)pages)[i] = section;
        OK(pthread_mutex_unlock(&lock));
    }
    for (;;) reach(1);
    return NULL;
}

int main(int argc, char **argv) {
    long *pages = nvmalloc(WORDS * sizeof(long), "pages");
    CHECK(argc == 2 && pages);
    start(rewrite, pages);
    await(1);
    OK(pthread_mutex_lock(&lock));
    CHECK(pages[WORDS - 1] == 1000);
    OK(pthread_mutex_unlock(&lock));
    while (strcmp(argv[1], "wait") == 0) pause();
    if (strcmp(argv[1], "checkpoint") == 0) OK(nvcheckpoint()), raise(SIGKILL);
}
