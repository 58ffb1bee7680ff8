/* A program may have a lock in each of very many objects, and hold thousands at once. */
#include "check.h"

enum { COUNT = 200000, HELD = 2000 };
static struct cell {
    pthread_mutex_t lock;
    int value;
} *cells;

static void *visit(void *unused) {
    for (int i = 0; i < COUNT; i++) {
        OK(pthread_mutex_lock(&cells[i].lock));
        cells[i].value++;
        if (i == HELD)
            for (int held = 0; held < HELD; held++) OK(pthread_mutex_unlock(&cells[held].lock));
        if (i >= HELD) OK(pthread_mutex_unlock(&cells[i].lock));
    }
    return unused;
}

int main(void) {
    cells = persistent(COUNT * sizeof *cells);
    in_threads(2, visit);
    for (int i = 0; i < COUNT; i++) CHECK(cells[i].value == 2);
}
