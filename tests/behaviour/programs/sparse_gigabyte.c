/* One section writes every second page of 1 GiB, more than the kernel allows mappings for. */
#include "check.h"

enum { SIZE = 1 << 30 };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *fill(void *area) {
    OK(pthread_mutex_lock(&lock));
    for (long at = SIZE - 2 * PAGE; at >= 0; at -= 2 * PAGE) ((char *)area)[at] = 1;
    OK(pthread_mutex_unlock(&lock));
    return area;
}

int main(void) {
    char *area = join(start(fill, persistent(SIZE)));
    for (long at = 0; at < SIZE; at += 2 * PAGE) CHECK(area[at] == 1);
}
