/* memory PAGES: two threads write PAGES pages each, a few times, and then stay as they are. */
#include "../../tests/behaviour/programs/check.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long size;

static void *work(void *index) {
    char *area = persistent(size + 1);
    for (int round = 1; round <= 3; round++) {
        OK(pthread_mutex_lock(&lock));
        for (long at = 0; at < size; at += PAGE) area[at] = round;
        OK(pthread_mutex_unlock(&lock));
    }
    if (index) reach(1);
    else await(1), puts("written"), fflush(stdout);
    for (;;) pause();
    return area;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    size = atol(argv[1]) * PAGE;
    in_threads(2, work);
}
