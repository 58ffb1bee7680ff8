/* Replaces objects of all sizes for ever, from threads that come and go, and checks them all.
 *
 *     churn named|heap|file|process|tree|pools PAUSE_MS
 *
 * In a tree, the workers are processes, which share the objects, the lock and the records.
 * After each round it prints on stderr the number of steps that it knows to be durable. The first
 * line comes before any step, so after a crash it is the number that was recovered. */
#define _GNU_SOURCE
#include <nvthreads.h>
#include <pmo.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "../behaviour/programs/check.h"

enum { SLOTS = 32, SMALL = 12000, LARGE = 150000, THREADS = 2, STEPS = 3, RECORDS = 4096 };
static enum { NAMED, HEAP, MAPPED, PROCESS, TREE, POOLS } medium;
static const char *const media[] = {"named", "heap", "file", "process", "tree", "pools", NULL};

/* Step n fills the object in slot n % SLOTS with a byte that depends on n. */
static struct table {
    long steps;
    uint64_t objects[SLOTS];
} *table;

static pthread_mutex_t own_lock = PTHREAD_MUTEX_INITIALIZER, *lock = &own_lock;
static pmo_pool *pools[2];
static int records;

/* Whether each object has a fixed place behind the table. */
static int is_flat(void) { return medium == MAPPED || medium == TREE; }

static size_t size_of(long step) {
    return 1 + (uint64_t)step * 2654435761 % (step % 29 == 0 && !is_flat() ? LARGE : SMALL);
}

static unsigned char fill_of(long step) { return 1 + step % 251; }

static unsigned char *at(uint64_t object) {
    if (medium == POOLS) return pmo_direct(object);
    return (unsigned char *)(is_flat() ? (uintptr_t)table + object : object);
}

static uint64_t replace(uint64_t old, long step) {
    switch (medium) {
    case NAMED:
        if (old) OK(nvfree(at(old)));
        return (uintptr_t)nvmalloc(size_of(step), NULL);
    case MAPPED: case TREE: return sizeof *table + step % SLOTS * SMALL;
    case POOLS:
        if (old) OK(pmo_free(old));
        return pmo_alloc(pools[step % 2], size_of(step));
    default: return free(at(old)), (uintptr_t)malloc(size_of(step));
    }
}

/* In pools, odd steps are transactions over both, and the others take turns with psync. */
static void take_step(void) {
    long step = table->steps;
    int transaction = medium == POOLS && step % 4 != 0;
    if (transaction) OK(pmo_tx_begin() || pmo_tx_add(pmo_oid_of(table), sizeof *table));
    uint64_t *object = &table->objects[step % SLOTS];
    CHECK(*object = replace(*object, step));
    memset(at(*object), fill_of(step), size_of(step));
    table->steps++;
    if (medium == POOLS) OK(transaction ? pmo_tx_commit() : pmo_psync(pools[0]));
    if (records) CHECK(write(records, &step, sizeof step) == sizeof step);
    if (records && table->steps % RECORDS == 0) OK(ftruncate(records, 0));
}

static void *work(void *unused) {
    for (int i = 0; i < STEPS; i++) {
        OK(pthread_mutex_lock(lock));
        take_step();
        OK(pthread_mutex_unlock(lock));
    }
    return unused;
}

static void verify(void) {
    for (long step = table->steps - 1; step >= 0 && step >= table->steps - SLOTS; step--) {
        unsigned char *bytes = at(table->objects[step % SLOTS]);
        CHECK(bytes && bytes[0] == fill_of(step) && !memcmp(bytes, bytes + 1, size_of(step) - 1));
    }
    if (!records) return;
    static long stored[RECORDS];
    long count = table->steps % RECORDS;
    CHECK(pread(records, stored, sizeof stored, 0) == count * (long)sizeof *stored);
    for (long i = 0; i < count; i++) CHECK(stored[i] == table->steps - count + i);
}

static struct table *open_table(void) {
    static const char key[PMO_KEY_SIZE] = "key";
    if (medium == MAPPED) {
        int file = open("mapped", O_RDWR | O_CREAT, 0600);
        size_t size = sizeof *table + SLOTS * SMALL;
        OK(ftruncate(file, size));
        return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
    if (medium == PROCESS || medium == TREE)
        CHECK((records = open("records", O_RDWR | O_CREAT | O_APPEND, 0600)) > 0);
    if (medium == TREE) {
        pthread_mutexattr_t shared;
        char *all = mmap(NULL, 2 * PAGE + SLOTS * SMALL, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        OK(pthread_mutexattr_init(&shared) || pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED));
        OK(pthread_mutex_init(lock = (void *)all, &shared));
        return (void *)(all + PAGE);
    }
    if (medium != POOLS) return nvmalloc(sizeof *table, "table");
    for (int i = 0; i < 2; i++) {
        const char *name = i ? "encrypted" : "plain";
        pools[i] = pmo_attach(name, PMO_WRITE, i ? key : NULL);
        if (!pools[i] && errno == ENOENT) pools[i] = pmo_create(name, 0, 0600, i ? key : NULL);
        if (!pools[i]) return NULL;
    }
    pmo_oid root = pmo_root(pools[0], sizeof *table);
    return root ? pmo_direct(root) : NULL;
}

static void take_round(void) {
    if (medium != TREE) return in_threads(THREADS, work);
    for (int i = 0; i < THREADS; i++)
        if (fork() == 0) work(NULL), _exit(0);
    for (int i = 0, status; i < THREADS; i++) CHECK(wait(&status) > 0 && status == 0);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    while (strcmp(media[medium], argv[1]) != 0) CHECK(media[++medium]);
    table = open_table();
    if (!table || table == MAP_FAILED) return fprintf(stderr, "%s\n", nvthreads_errmsg()), 1;
    for (;; take_round()) {
        verify();
        if (medium != POOLS) OK(nvcheckpoint());
        verify();
        fprintf(stderr, "%ld\n", table->steps);
        usleep(1000 * atoi(argv[2]));
    }
}
