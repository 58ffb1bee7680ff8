/* Figure 3.3 of the NVthreads thesis, and its kin. A region sets a = 42 and lets a second thread
 * see that; the second copies it to b and commits. A third commits c, having seen neither.
 *
 *     dependence WAY crash|finish    WAY is how the second thread comes to see it
 *     dependence                     prints a, b and c */
#define _GNU_SOURCE
#include <nvthreads.h>

#include "../behaviour/programs/check.h"

static pthread_mutex_t m1 = PTHREAD_MUTEX_INITIALIZER, m2 = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t m3 = PTHREAD_MUTEX_INITIALIZER, m4 = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t cv = PTHREAD_COND_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_barrier_t barrier;
static sem_t semaphore;
static long *a, *b, *c;
static const char *way;

static int by(const char *name) { return strcmp(way, name) == 0; }
static void set_a(void) { *a = 42; }

static void pass_through(pthread_mutex_t *lock) {
    OK(pthread_mutex_lock(lock));
    OK(pthread_mutex_unlock(lock));
}

static void *relay(void *unused) {
    await(1);
    pass_through(&m2);
    pass_through(&m3);
    reach(2);
    return unused;
}

static void *second(void *unused) {
    await(by("relay") ? 2 : 1);
    if (by("semaphore")) OK(sem_wait(&semaphore));
    if (by("barrier")) pthread_barrier_wait(&barrier);
    if (by("once")) OK(pthread_once(&once, set_a));
    if (by("rwlock")) OK(pthread_rwlock_rdlock(&rwlock));
    if (by("rwlock")) OK(pthread_rwlock_unlock(&rwlock));
    pthread_mutex_t *lock = by("condition") || by("mutex") ? &m2 : &m3;
    OK(pthread_mutex_lock(lock));
    CHECK((*b = *a) == 42);
    OK(pthread_cond_signal(&cv));
    OK(pthread_mutex_unlock(lock));
    reach(3);
    return unused;
}

static void *third(void *unused) {
    await(3);
    OK(pthread_mutex_lock(&m4));
    *c = 7;
    OK(pthread_mutex_unlock(&m4));
    reach(4);
    return unused;
}

int main(int argc, char **argv) {
    CHECK(a = nvmalloc(3 * sizeof *a, "abc"));
    b = a + 1, c = a + 2;
    if (argc < 3) return printf("%ld %ld %ld\n", *a, *b, *c) < 0;
    way = argv[1];
    OK(sem_init(&semaphore, 0, 0));
    OK(pthread_barrier_init(&barrier, NULL, 2));
    start(third, NULL);
    if (by("relay")) start(relay, NULL);
    if (!by("create")) start(second, NULL);

    OK(pthread_mutex_lock(&m1));
    OK(by("rwlock") ? pthread_rwlock_wrlock(&rwlock) : pthread_mutex_lock(&m2));
    if (by("once")) OK(pthread_once(&once, set_a));
    else set_a();
    reach(1);
    while (by("condition") && !*b) OK(pthread_cond_wait(&cv, &m2));
    OK(by("rwlock") ? pthread_rwlock_unlock(&rwlock) : pthread_mutex_unlock(&m2));
    if (by("semaphore")) OK(sem_post(&semaphore));
    if (by("barrier")) pthread_barrier_wait(&barrier);
    if (by("create")) start(second, NULL);
    await(4);
    if (strcmp(argv[2], "finish") == 0) OK(pthread_mutex_unlock(&m1));
    raise(SIGKILL);
}
