/* A thread runs so many sections under locks that no other wants that its releases turn lazy.
 *
 *     bursts mutex|rwlock|spinlock THEN MAIN
 *
 * THEN is what that thread does afterwards: `spin`, `sleep`, `block` on a lock, or `store` or
 * `dawdle` for good in a step that it never ends. MAIN is what the main thread does: `wait`, or take the lock, and then
 * `look` and wait, make a `checkpoint` and be killed, or `exit`; or `fork` without the lock.
 * The object "counts" has the number of sections, and a word that is 1 during that step. */
#define _GNU_SOURCE
#include <nvthreads.h>

#include "../behaviour/programs/check.h"

enum { SECTIONS = 300000 };
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, never = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_spinlock_t spinlock;
static volatile struct { long sections, is_half_way, scratch; } *counts;
static char **words;

static int is(int index, const char *word) { return strcmp(words[index], word) == 0; }

static long add(long amount) {
    char kind = words[1][0];
    OK(kind == 'm' ? pthread_mutex_lock(&mutex) : kind == 'r' ? pthread_rwlock_wrlock(&rwlock) : pthread_spin_lock(&spinlock));
    long count = counts->sections += amount;
    OK(kind == 'm' ? pthread_mutex_unlock(&mutex) : kind == 'r' ? pthread_rwlock_unlock(&rwlock) : pthread_spin_unlock(&spinlock));
    return count;
}

static void *hold(void *unused) {
    OK(pthread_mutex_lock(&never));
    for (reach(1);;) pause();
    return unused;
}

static void *burst(void *unused) {
    await(1);
    for (long i = 0; i < SECTIONS; i++) add(1);
    if (is(2, "store") || is(2, "dawdle")) counts->is_half_way = 1;
    reach(2);
    if (is(2, "block")) OK(pthread_mutex_lock(&never));
    while (is(2, "sleep")) pause();
    for (int stores = is(2, "store");;) counts->scratch += stores;
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 4 && (counts = nvmalloc(sizeof *counts, "counts")));
    words = argv;
    OK(pthread_spin_init(&spinlock, PTHREAD_PROCESS_PRIVATE));
    start(hold, NULL), start(burst, NULL);
    await(2);
    if (is(3, "fork")) {
        pid_t child = fork();
        _exit(child ? exit_code_of(child) : counts->sections != SECTIONS);
    }
    if (!is(3, "wait")) CHECK(add(1) == SECTIONS + 1);
    if (is(3, "checkpoint")) OK(nvcheckpoint()), raise(SIGKILL);
    CHECK(dprintf(STDOUT_FILENO, "done\n") > 0);
    while (!is(3, "exit")) pause();
}
