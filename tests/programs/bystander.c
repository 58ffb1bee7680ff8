/* bystander CASE | print
 *
 * Another thread does something outside any section of ours, and then sleeps or ends. The main thread
 * counts to one in a section, which must be kept, and is killed in a second one, which must not. */
#include "../behaviour/programs/check.h"

#include <nvthreads.h>
#include <sys/stat.h>

static pthread_mutex_t outer = PTHREAD_MUTEX_INITIALIZER, inner = PTHREAD_MUTEX_INITIALIZER, other;
static const char *which;
static long *count;
static int file;

#define IS(name) (strcmp(which, name) == 0)

static void *bystander(void *unused) {
    if (IS("robust") || IS("handed-over")) return OK(pthread_mutex_lock(&other)), unused;
    if (IS("name")) CHECK(nvmalloc(8, "theirs"));
    if (IS("length")) OK(ftruncate(file, 1));
    if (IS("write")) CHECK(pwrite(file, "b", 1, 0) == 1);
    for (reach(1);;) pause();
}

static void *die_in_section(void *unused) {
    OK(pthread_mutex_lock(&outer));
    reach(2), await(3);
    OK(pthread_mutex_lock(&inner));
    ++*count;
    OK(pthread_mutex_unlock(&inner));
    raise(SIGKILL);
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && (count = nvmalloc(sizeof *count, "count")));
    which = argv[1], file = open("data", O_RDWR);
    if (IS("print")) return printf("%ld\n", *count), 0;

    pthread_mutexattr_t attributes;
    OK(pthread_mutexattr_init(&attributes));
    if (IS("robust")) OK(pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST));
    OK(pthread_mutex_init(&other, &attributes));
    pthread_t thread = start(bystander, NULL);
    if (IS("robust") || IS("handed-over")) join(thread), usleep(50000);
    else await(1);

    char byte;
    if (IS("name")) CHECK(nvfind("theirs", NULL));
    if (IS("length")) CHECK(lseek(file, 0, SEEK_END) == 1);
    if (IS("write")) CHECK(pread(file, &byte, 1, 0) == 1 && byte == 'b');
    if (IS("times")) CHECK(pwrite(file, "b", 1, 0) == 1 && futimens(file, NULL) == 0);
    OK(pthread_mutex_lock(&outer));
    ++*count;
    OK(pthread_mutex_unlock(&outer));

    /* This thread takes the place of the one that ended. */
    thread = start(die_in_section, NULL);
    await(2);
    if (IS("handed-over")) OK(pthread_mutex_unlock(&other));
    reach(3), join(thread);
}
