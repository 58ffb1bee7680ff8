/* Lets a test choose where a program is committed and where it is killed.
 *
 * At commit_point the test sends SIGHUP, which makes a commit, and then creates the file "go". At
 * crash_point it kills the program, and creates "again" before it repeats the command. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition)                                                                  \
    do {                                                                                  \
        if (!(condition)) {                                                               \
            fprintf(stderr, "%s:%d: %s (errno: %m)\n", __FILE__, __LINE__, #condition);   \
            exit(70);                                                                     \
        }                                                                                 \
    } while (0)

static inline void do_nothing(int signal) { (void)signal; }

static inline int exists(const char *path) { return access(path, F_OK) == 0; }

static inline void commit_point(void) {
    signal(SIGHUP, do_nothing);
    fflush(stdout);
    fputs("at the commit point\n", stderr);
    while (!exists("go"))
        usleep(2000);
}

static inline void crash_point(void) {
    fflush(stdout);
    if (!exists("again")) {
        fputs("at the crash point\n", stderr);
        for (;;)
            pause();
    }
}

/* Whether a job of `steps` steps takes this one. With 0, it goes on until "../enough" exists. */
static inline int takes(long step, long steps) { return steps ? step < steps : !exists("../enough"); }

static inline double seconds(clockid_t clock) {
    struct timespec now;
    CHECK(clock_gettime(clock, &now) == 0);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static inline uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 33;
}
