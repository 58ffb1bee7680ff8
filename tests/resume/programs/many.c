/* Overwrites and appends to 900 open files, while a fast timer ticks. */
#include "steps.h"
#include <sys/time.h>

enum { FILES = 900 };

static volatile sig_atomic_t ticks;
static int fds[FILES];

static void tick(int signal) {
    (void)signal;
    ticks++;
}

static void count_up(void) {
    for (int i = 0; i < FILES; i++) {
        char count = 0;
        CHECK(pread(fds[i], &count, 1, 0) >= 0 && lseek(fds[i], 0, SEEK_SET) == 0);
        CHECK(write(fds[i], &(char){count + 1}, 1) == 1 && lseek(fds[i], 0, SEEK_END) > 0);
        CHECK(write(fds[i], "+", 1) == 1);
    }
}

int main(void) {
    char name[16], bytes[8];
    for (int i = 0; i < FILES; i++) {
        snprintf(name, sizeof name, "file%d", i);
        CHECK((fds[i] = open(name, O_RDWR | O_CREAT, 0644)) >= 0);
    }
    count_up();
    signal(SIGALRM, tick);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL) == 0);
    commit_point();
    count_up();
    crash_point();
    for (int i = 0; i < FILES; i++)
        CHECK(pread(fds[i], bytes, sizeof bytes, 0) == 3 && memcmp(bytes, "\2++", 3) == 0);
    for (ticks = 0; ticks < 3;)
        pause();
}
