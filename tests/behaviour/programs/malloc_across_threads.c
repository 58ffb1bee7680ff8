/* Threads free and reuse each other's blocks, and calloc still gives zeros. */
#include "check.h"

enum { SLOTS = 64 };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct slot {
    unsigned char *block, fill;
    size_t size;
} slots[SLOTS];

static void *trade(void *index) {
    unsigned seed = (intptr_t)index;
    for (int i = 0; i < 5000; i++) {
        struct slot mine = {.size = 1 + rand_r(&seed) % (i % 50 ? 300 : 40000), .fill = i % 3};
        mine.block = calloc(1, mine.size);
        if (mine.fill) memset(mine.block, mine.fill, mine.size);
        struct slot *slot = &slots[rand_r(&seed) % SLOTS];
        OK(pthread_mutex_lock(&lock));
        struct slot theirs = *slot;
        *slot = mine;
        OK(pthread_mutex_unlock(&lock));
        for (size_t at = 0; at < theirs.size; at++) CHECK(theirs.block[at] == theirs.fill);
        free(theirs.block);
    }
    return NULL;
}

int main(void) { in_threads(4, trade); }
