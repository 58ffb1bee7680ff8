/* Two threads use large objects side by side. One frees its own and gets it zeroed again, and fills
 * it. The other takes locks and fills the object below, so it owns some of the first one's pages.
 * Neither may ever see the other's bytes. */
#define _GNU_SOURCE
#include <nvthreads.h>

#include "../behaviour/programs/check.h"

enum { SIZE = 2 << 20, ROUNDS = 150 };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int finished;

static int section(void) {
    OK(pthread_mutex_lock(&lock));
    int is_finished = finished;
    OK(pthread_mutex_unlock(&lock));
    return is_finished;
}

static void expect(const volatile char *bytes, char value) {
    for (int at = 0; at < SIZE; at += 64) CHECK(bytes[at] == value);
}

static void *fill_below(void *below) {
    for (unsigned char value = 1; !section(); value++) {
        memset((char *)below + SIZE - 33 * PAGE, value, 33 * PAGE);
        for (int i = 0; i < 140; i++) section();
    }
    return NULL;
}

int main(void) {
    pthread_t thread = start(fill_below, nvmalloc(SIZE, NULL));
    for (int round = 1; round <= ROUNDS; round++) {
        char *above = nvmalloc(SIZE, NULL), *other = nvmalloc(SIZE / 8, NULL);
        expect(above, 0);
        memset(above, round, SIZE);
        for (int i = 0; i < 4; i++) section(), expect(above, round);
        OK(nvfree(above));
        section();
        /* A later free gives the space back to all threads. */
        OK(nvfree(other));
        OK(nvcheckpoint());
    }
    OK(pthread_mutex_lock(&lock));
    finished = 1;
    OK(pthread_mutex_unlock(&lock));
    join(thread);
}
