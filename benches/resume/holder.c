/* Holds many of something, and waits: holder same|files|mappings|threads COUNT.
 * `same` opens one file that often, and `files` each of that many once. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static void *rest(void *unused) {
    for (;;)
        pause();
    return unused;
}

int main(int count, char **words) {
    struct rlimit limit;
    if (count != 3 || getrlimit(RLIMIT_NOFILE, &limit))
        return 2;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    for (int i = 0; i < atoi(words[2]); i++) {
        char name[32], kind = words[1][0];
        pthread_t thread;
        sprintf(name, "file%d", kind == 'f' ? i : 0);
        if (kind == 'm') {
            char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            pages[0] = 1;
            munmap(pages + 4096, 4096);
        } else if (kind == 't' ? pthread_create(&thread, NULL, rest, NULL) : open(name, O_CREAT, 0644) < 0) {
            return 1;
        }
    }
    puts("ready");
    fflush(stdout);
    rest(NULL);
}
