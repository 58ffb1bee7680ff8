/* The rules of nvthreads.h. Each argument is a step; a test runs several lists of them on one store. */
#define _GNU_SOURCE
#include <nvrecovery.h>

#include "../behaviour/programs/check.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int in_global;

static struct root {
    long value;
    pthread_mutex_t lock;
    void *pointer;
} *root;

#define FAILS(call, code) (errno = 0, CHECK((call) && errno == (code) && *nvthreads_errmsg()))

static void contract(void) {
    size_t size = 0;
    char *object = nvmalloc(5000, "данные 1"), copy[5001];
    for (int i = 0; i < 5000; i++) CHECK(object[i] == 0), object[i] = i;
    CHECK((uintptr_t)object % 16 == 0 && nvmalloc(5000, "данные 1") == object);
    CHECK(nvfind("данные 1", &size) == object && size == 5000 && nvfind("данные 1", NULL));
    FAILS(!nvmalloc(5001, "данные 1"), EEXIST);
    FAILS(!nvfind("unknown", &size), ENOENT);
    FAILS(!nvmalloc(SIZE_MAX / 2, "too large"), ENOMEM);
    CHECK(!nvfind("too large", NULL) && nvmalloc(8, NULL) != nvmalloc(8, NULL));

    CHECK(nvrecover(copy + 1, 5000, "данные 1") == 0 && memcmp(copy + 1, object, 5000) == 0);
    CHECK(nvrecover(object, 100, "данные 1") == 0 && memcmp(copy + 1, object, 5000) == 0);
    FAILS(nvrecover(copy, 1, "unknown") == -1, ENOENT);
    CHECK(nvrecover(copy, 5001, "данные 1") == -1 && *nvthreads_errmsg());

    FAILS(nvfree(&in_global) == -1, EINVAL);
    FAILS(nvfree(object + 16) == -1, EINVAL);
    OK(nvfree(object));
    FAILS(nvfree(object) == -1, EINVAL);
    CHECK(!nvfind("данные 1", NULL) && (object = nvmalloc(4999, "данные 1")));
    for (int i = 0; i < 4999; i++) CHECK(object[i] == 0);
}

static void *idle(void *unused) {
    reach(1);
    for (;;) pause();
    return unused;
}

static void *increment(void *unused) {
    root->value++;
    return unused;
}

static void *make_names(void *index) {
    for (int i = 0; i < 500; i++) {
        char name[32];
        snprintf(name, sizeof name, "object %d", i);
        char *object = nvmalloc(4, name);
        CHECK(object);
        object[(intptr_t)index] = 1;
    }
    return NULL;
}

static void far_apart(int write) {
    enum { GIBS = 1024 };
    char *huge = nvmalloc((size_t)GIBS << 30, "huge");
    CHECK(huge);
    for (size_t i = 0; i < GIBS; i += 33) {
        if (write) huge[i << 30] = 1;
        CHECK(huge[i << 30] == 1 && huge[(i << 30) + PAGE] == 0);
    }
}

/* Writes 1 MiB of noise in each of count sections, to a new object each time or to the same. */
static void churn(int count, int anew) {
    uint64_t *object = NULL, noise = root->value + 1;
    while (count--) {
        OK(pthread_mutex_lock(&lock));
        if (anew || !object) CHECK(object = nvmalloc(1 << 20, NULL));
        for (int i = 0; i < 1 << 17; i++) object[i] = noise = noise * 6364136223846793005 + 1;
        root->value++;
        OK(pthread_mutex_unlock(&lock));
    }
}

/* Grows from one object to a thousand of up to 8 KiB, and replaces each some 16 times. */
static void turn_over(void) {
    enum { PLACES = 1000 };
    size_t **places = nvmalloc(PLACES * sizeof *places, "places"), live = 0;
    unsigned noise = 1;
    CHECK(places);
    for (int turn = 0; turn < 17 * PLACES; turn++) {
        size_t **place = places + (turn < PLACES ? turn : rand_r(&noise) % PLACES), *old = *place;
        size_t words = 1 + rand_r(&noise) % 1024;
        OK(pthread_mutex_lock(&lock));
        if (old) {
            CHECK(old[old[0] - 1] == old[0]);
            live -= 8 * old[0];
            OK(nvfree(old));
        }
        CHECK(*place = nvmalloc(8 * words, NULL));
        for (size_t i = 0; i < words; i++) (*place)[i] = words;
        live += 8 * words;
        OK(pthread_mutex_unlock(&lock));
        /* Some freed space waits for the keeper, whose speed must not count here. */
        if (turn % 50 == 0) OK(nvcheckpoint());
    }
    printf("%zu\n", live);
}

static void take(const char *step) {
#define ON(name) else if (strcmp(step, name) == 0)
    static pthread_barrier_t barrier;
    static pthread_cond_t cond;
    static sem_t semaphore;
    if (!root && strcmp(step, "idle-thread") != 0) {
        root = nvmalloc(sizeof *root, "root");
        if (!root) exit(fprintf(stderr, "no root: %s\n", nvthreads_errmsg()) > 0);
    }
    if (strcmp(step, "add") == 0) root->value++;
    ON("print") printf("%ld\n", root->value);
    ON("crashed") printf("%d%d%d\n", nvthreads_crashed(), crashed(), isCrashed());
    ON("address") printf("%p\n", (void *)root);
    ON("lock") OK(pthread_mutex_lock(&lock));
    ON("unlock") OK(pthread_mutex_unlock(&lock));
    ON("lock-stored") OK(pthread_mutex_trylock(&root->lock));
    ON("unlock-stored") OK(pthread_mutex_unlock(&root->lock));
    ON("checkpoint") OK(nvcheckpoint());
    ON("post") OK(sem_init(&semaphore, 0, 0) || sem_post(&semaphore));
    ON("barrier") OK(pthread_barrier_init(&barrier, NULL, 1)), pthread_barrier_wait(&barrier);
    ON("wait") CHECK(pthread_cond_timedwait(&cond, &lock, &(struct timespec){1, 0}) == ETIMEDOUT);
    ON("idle-thread") start(idle, NULL), await(1);
    ON("add-in-thread") in_threads(1, increment);
    ON("point-nvmalloc") root->pointer = strcpy(nvmalloc(8, NULL), "unnamed");
    ON("point-malloc") root->pointer = strcpy(malloc(8), "malloc");
    ON("point-global") root->pointer = &in_global;
    ON("follow") puts(root->pointer);
    ON("leak") CHECK(memset(malloc(8 << 20), root->value + 1, 8 << 20) && printf("leaked\n"));
    ON("contract") contract();
    ON("names") in_threads(4, make_names);
    ON("write-huge") far_apart(1);
    ON("read-huge") far_apart(0);
    ON("churn") churn(400, 0);
    ON("grow") churn(400, 1);
    ON("turn-over") turn_over();
    ON("kill") raise(SIGKILL);
    ON("fail") exit(3);
    ON("hang") puts("hanging"), fflush(stdout), idle(NULL);
    else CHECK(!"a known step");
    fflush(stdout);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) take(argv[i]);
}
