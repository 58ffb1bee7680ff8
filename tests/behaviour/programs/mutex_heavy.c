/* Threads write many pages between the sections of one mutex, so they take it in turns. */
#include "check.h"

enum { THREADS = 3, PAGES = 300, SECTIONS = 1000 };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long (*pages)[THREADS][PAGES][PAGE / sizeof(long)], *sections;

static void *work(void *index) {
    long self = (intptr_t)index;
    for (long section = 1; section <= SECTIONS; section++) {
        for (int page = 0; page < PAGES; page++) (*pages)[self][page][section % 512] = section;
        OK(pthread_mutex_lock(&lock));
        sections[self] = section, sections[THREADS]++;
        /* What a neighbour stored before its last section is overwritten only 512 later. */
        long other = (self + 1) % THREADS, last = sections[other];
        CHECK((*pages)[other][PAGES - 1][last % 512] == last);
        OK(pthread_mutex_unlock(&lock));
    }
    return NULL;
}

int main(void) {
    pages = persistent(sizeof *pages), sections = persistent((THREADS + 1) * sizeof *sections);
    in_threads(THREADS, work);
    CHECK(sections[THREADS] == THREADS * SECTIONS);
}
