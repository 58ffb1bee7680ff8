/* Steps for shared threads, one for each argument. The root has a count and a large block. */
#include "../behaviour/programs/check.h"

#include <nvthreads.h>

enum { LARGE = 40 << 20 };

static struct root {
    pthread_mutex_t lock;
    pthread_cond_t never;
    long count, atomic;
    char *large;
} *root;
static pthread_mutex_t other = PTHREAD_MUTEX_INITIALIZER;

static void *add_atomically(void *unused) {
    for (int i = 0; i < 100000; i++) __atomic_fetch_add(&root->atomic, 1, __ATOMIC_RELAXED);
    return unused;
}

static void *hold_for_good(void *unused) {
    OK(pthread_mutex_lock(&other));
    for (reach(1);;) pause();
    return unused;
}

static void *wait_for_good(void *unused) {
    OK(pthread_mutex_lock(&root->lock));
    for (reach(1);;) pthread_cond_wait(&root->never, &root->lock);
    return unused;
}

static void *unlock_other(void *unused) {
    OK(pthread_mutex_unlock(&other));
    return unused;
}

static void add(void) {
    OK(pthread_mutex_lock(&root->lock));
    root->count++;
    OK(pthread_mutex_unlock(&root->lock));
}

static long sum_of_large(void) {
    long sum = 0;
    for (long i = 0; root->large && i < LARGE; i += PAGE) sum += root->large[i];
    return sum;
}

static void take(const char *step) {
#define ON(name) else if (strcmp(step, name) == 0)
    if (strcmp(step, "add") == 0) add();
    ON("atomics") in_threads(2, add_atomically);
    ON("store") root->atomic++;
    ON("lock") OK(pthread_mutex_lock(&other));
    ON("unlock") OK(pthread_mutex_unlock(&other));
    ON("hand") join(start(unlock_other, NULL));
    ON("holder") start(hold_for_good, NULL), await(1);
    ON("waiter") start(wait_for_good, NULL), await(1);
    ON("signal") OK(pthread_cond_broadcast(&root->never) || pthread_cond_destroy(&root->never));
    ON("fill") memset(root->large = valloc(LARGE), 1, LARGE);
    ON("touch") root->large[PAGE] = 3;
    ON("drop") OK(madvise(root->large, 10 * PAGE, MADV_DONTNEED));
    ON("renew") free(root->large), root->large = calloc(1, LARGE);
    ON("checkpoint") OK(nvcheckpoint());
    ON("deferred") CHECK(nvcheckpoint() == -1 && errno == EBUSY);
    ON("pause") puts("paused"), fflush(stdout), pause();
    ON("kill") raise(SIGKILL);
    ON("_exit") _exit(0);
    ON("exec") execlp("./together", "together", "add", "a", "list", "that", "is", "long", "show", NULL);
    ON("show") printf("%ld %ld %ld %d\n", root->count, root->atomic, sum_of_large(), nvthreads_crashed());
}

int main(int argc, char **argv) {
    CHECK(root = nvmalloc(sizeof *root, "root"));
    for (int i = 1; i < argc; i++) take(argv[i]);
}
