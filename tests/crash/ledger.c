/* Endless workloads, each with an invariant that only whole regions keep.
 *
 *     ledger work WORKLOAD
 *     ledger verify WORKLOAD [RECEIPTS [CUT]]
 *
 * `receipts` prints a line for each section that returned, with the length of the trace by then.
 * `verify` looks for the section of each receipt from before the cut, and prints the work done. */
#define _GNU_SOURCE
#include <nvthreads.h>
#include <sys/stat.h>

#include "../behaviour/programs/check.h"

enum { THREADS = 3, CELLS = 8, SLOTS = 4, ROWS = 1200 };

/* More than a sector and out of step with pages, so that cells both share pages and span them. */
struct cell {
    pthread_mutex_t lock;
    long value;
    char gap[1500];
    long changes;
};

static struct ledger {
    struct cell cells[CELLS], done[THREADS];
    long slots[SLOTS];
    struct node {
        struct node *next;
        long value, length;
        unsigned char fill[];
    } *list;
    struct sheet {
        long head[8 * PAGE / sizeof(long)], born, length, tail[];
    } *sheets[THREADS];
    struct row {
        long by[THREADS];
        char gap[PAGE];
    } *table;
} *ledger;

static pthread_mutex_t own[THREADS];
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static __thread unsigned seed;
static struct cell *cells, *done;

static void lock(struct cell *cell) { OK(pthread_mutex_lock(&cell->lock)); }
static void unlock(struct cell *cell) { OK(pthread_mutex_unlock(&cell->lock)); }
static void wait_on(struct cell *cell) { OK(pthread_cond_wait(&changed, &cell->lock)); }
static void add(struct cell *cell, long amount) { cell->value += amount, cell->changes++; }

static void add_locked(struct cell *cell, long amount) {
    lock(cell);
    add(cell, amount);
    unlock(cell);
}

/* Now and then lets the others get ahead, which is when dependence arises. */
static void dawdle(void) {
    if (rand_r(&seed) % 4 == 0) usleep(rand_r(&seed) % 1000);
}

static long total_done(void) {
    long total = 0;
    for (int i = 0; i < THREADS; i++) total += done[i].value;
    return total;
}

/* A transfer is two inner sections, and others build on the first before the second is made. */
static void nested(int self) {
    long amount = 1 + rand_r(&seed) % 1000;
    OK(pthread_mutex_lock(&own[self]));
    add_locked(&cells[rand_r(&seed) % CELLS], -amount);
    dawdle();
    add_locked(&cells[rand_r(&seed) % CELLS], amount);
    add(&done[self], 1);
    OK(pthread_mutex_unlock(&own[self]));
    dawdle();
}

/* Transfers within a thread's own two cells, so that its releases turn lazy. Now and then it takes a
 * cell of a thread that is anywhere in such a transfer, or rests. */
static void bursts(int self) {
    long amount = 1 + rand_r(&seed) % 1000;
    OK(pthread_mutex_lock(&own[self]));
    add_locked(&cells[2 * self], -amount);
    add_locked(&cells[rand_r(&seed) % 2000 ? 2 * self + 1 : rand_r(&seed) % CELLS], amount);
    add(&done[self], 1);
    OK(pthread_mutex_unlock(&own[self]));
    if (rand_r(&seed) % 300000 == 0) usleep(30000);
}

static void verify_transfers(void) {
    long sum = 0, changes = 0;
    for (int i = 0; i < CELLS; i++) sum += cells[i].value, changes += cells[i].changes;
    CHECK(sum == 0 && changes == 2 * total_done());
}

/* Hand over hand, a unit goes from one cell to a later one. */
static void chained(int self) {
    int at = rand_r(&seed) % (CELLS - 1), last = at + 1 + rand_r(&seed) % (CELLS - 1 - at);
    lock(&cells[at]);
    add(&cells[at], -1);
    for (; at < last; at++) {
        lock(&cells[at + 1]);
        unlock(&cells[at]);
        dawdle();
    }
    add(&cells[last], 1);
    add(&done[self], 1);
    unlock(&cells[last]);
    dawdle();
}

/* Thread 0 puts 1, 2, 3, ... in a queue, and the others add them up. */
static void conditions(int self) {
    struct cell *put = &cells[0], *taken = &cells[1];
    lock(put);
    while (put->changes - taken->changes == (self ? 0 : SLOTS)) wait_on(put);
    if (self) add(taken, ledger->slots[taken->changes % SLOTS]);
    else ledger->slots[put->changes % SLOTS] = put->changes + 1, add(put, put->changes + 1);
    OK(pthread_cond_broadcast(&changed));
    add(&done[self], 1);
    unlock(put);
}

static void verify_conditions(void) {
    long queued = 0, put = cells[0].changes, taken = cells[1].changes;
    for (long i = taken; i < put; i++) queued += ledger->slots[i % SLOTS];
    CHECK(cells[0].value == put * (put + 1) / 2 && cells[0].value == cells[1].value + queued);
    CHECK(put + taken == total_done());
}

/* With no lock at all, each thread takes one step a round. */
static void barriers(int self) {
    add(&done[self], 1);
    dawdle();
    pthread_barrier_wait(&barrier);
}

static void verify_in_step(void) {
    for (int i = 0; i < THREADS; i++)
        CHECK(done[i].value == done[0].value && done[i].changes == done[0].value);
}

/* The steps are sections of their own, so only a checkpoint between rounds finds them level. */
static void checkpoints(int self) {
    dawdle();
    add_locked(&done[self], 1);
    if (pthread_barrier_wait(&barrier)) OK(nvcheckpoint());
    pthread_barrier_wait(&barrier);
}

/* Thread 0 changes a within nested locks and waits. Another copies it to b, and is done first. */
static void handover(int self) {
    struct cell *a = &cells[0], *b = &cells[1];
    if (self == 0) OK(pthread_mutex_lock(&own[0]));
    lock(a);
    if (self == 0) add(a, 42), add(&done[0], 1), OK(pthread_cond_broadcast(&changed));
    while ((a->value == b->value) == (self != 0)) wait_on(a);
    if (self != 0) b->value = a->value, OK(pthread_cond_broadcast(&changed));
    unlock(a);
    if (self == 0) dawdle(), OK(pthread_mutex_unlock(&own[0]));
}

static void verify_handover(void) { CHECK(cells[1].value <= cells[0].value); }

/* Pushes and pops blocks from malloc, which are filled outside the lock. */
static void list(int self) {
    long length = rand_r(&seed) % 3000;
    struct node *node = malloc(sizeof *node + length);
    *node = (struct node){.value = rand_r(&seed) % 256, .length = length};
    memset(node->fill, node->value, length);
    lock(cells);
    if (cells->changes > rand_r(&seed) % 200) {
        free(node);
        node = ledger->list;
        ledger->list = node->next;
        cells->value -= node->value, cells->changes--;
    } else {
        node->next = ledger->list;
        ledger->list = node;
        add(cells, node->value);
        node = NULL;
    }
    add(&done[self], 1);
    unlock(cells);
    free(node);
    dawdle();
}

static void verify_list(void) {
    long sum = 0, count = 0;
    for (struct node *node = ledger->list; node; node = node->next) {
        for (long i = 0; i < node->length; i++) CHECK(node->fill[i] == node->value);
        sum += node->value, count++;
    }
    CHECK(sum == cells->value && count == cells->changes);
}

/* Rewrites whole pages in section after section, without a system call, and so often lazily. Now
 * and then it does so to another thread's, nests a lock, or fills a large new object. */
static void sheets(int self) {
    int which = rand_r(&seed) % 300 ? self : rand_r(&seed) % THREADS;
    struct cell *stamp = &cells[1 + which];
    struct sheet **sheet = &ledger->sheets[which], *fresh = NULL;
    if (!done[self].value || rand_r(&seed) % 500 == 0) {
        long length = rand_r(&seed) % 200000;
        fresh = length % 2 ? malloc(sizeof *fresh + length * 8) : calloc(1, sizeof *fresh + length * 8);
        fresh->born = rand_r(&seed), fresh->length = length;
        for (long i = 0; i < length; i++) fresh->tail[i] = fresh->born + i;
    }
    lock(cells);
    if (fresh) free(*sheet), *sheet = fresh;
    if (*sheet) {
        if (rand_r(&seed) % 2000 == 0) add_locked(stamp, 1);
        else add(stamp, 1);
        for (size_t i = 0; i < sizeof fresh->head / 8; i++) (*sheet)->head[i] = stamp->value * (i + 1);
        add(&done[self], 1);
    }
    unlock(cells);
}

static void verify_sheets(void) {
    long stamps = 0;
    for (int which = 0; which < THREADS; which++) {
        struct sheet *sheet = ledger->sheets[which];
        long stamp = cells[1 + which].value;
        CHECK(!sheet == !stamp);
        for (long i = 0; sheet && i < (long)sizeof sheet->head / 8; i++) CHECK(sheet->head[i] == stamp * (i + 1));
        for (long i = 0; sheet && i < sheet->length; i++) CHECK(sheet->tail[i] == sheet->born + i);
        stamps += stamp;
    }
    CHECK(stamps == total_done());
}

static void make_table(void) {
    if (!ledger->table) ledger->table = nvmalloc(ROWS * sizeof(struct row), "table");
}

static long column_sum(int column) {
    long sum = 0;
    for (int i = 0; ledger->table && i < ROWS; i++) sum += ledger->table[i].by[column];
    return sum;
}

/* A transfer between two rows far apart, whose pages come and go. Others see some half made. */
static void scattered(int self) {
    int is_nested = rand_r(&seed) % 8 == 0;
    if (is_nested) OK(pthread_mutex_lock(&own[self]));
    lock(cells);
    for (long amount = -1; amount <= 1; amount += 2) {
        ledger->table[rand_r(&seed) % ROWS].by[0] += amount;
        if (is_nested) unlock(cells), dawdle(), lock(cells);
    }
    add(&done[self], 1);
    unlock(cells);
    if (is_nested) OK(pthread_mutex_unlock(&own[self]));
}

static void verify_scattered(void) { CHECK(column_sum(0) == 0); }

/* A round writes all over the table, or only reads it, for which its pages are latched. */
static void phases(int self) {
    for (int i = 0; done[self].value % 8 == 0 && i < ROWS / 4; i++) ledger->table[rand_r(&seed) % ROWS].by[self]++;
    add(&done[self], 1);
    pthread_barrier_wait(&barrier);
}

static void verify_phases(void) {
    verify_in_step();
    for (int i = 0; i < THREADS; i++) CHECK(column_sum(i) == (done[i].value + 7) / 8 * (ROWS / 4));
}

/* The only thread replaces the list, now and then by a long one that it makes in one region. */
static void hoard(int self) {
    static int steps;
    struct node *old = ledger->list;
    ledger->list = NULL, cells->value = cells->changes = 0;
    for (int left = steps++ % 200 == 1 ? 5000 : 5; left; left--) {
        long length = rand_r(&seed) % (rand_r(&seed) % 1000 ? 2000 : 300000);
        struct node *node = malloc(sizeof *node + length);
        *node = (struct node){ledger->list, rand_r(&seed) % 256, length};
        memset(node->fill, node->value, length);
        if (left % 7 == 0) free(node);
        else ledger->list = node, add(cells, node->value);
    }
    for (struct node *next; old; old = next) next = old->next, free(old);
    add_locked(&done[self], 1);
    usleep(100);
}

/* Sections that hold one lock, and so never see an unfinished one. */
static void receipts(int self) {
    struct cell *pair = &cells[rand_r(&seed) % 2 * 2];
    lock(pair);
    add(&pair[0], -1), add(&pair[1], 1), add(&done[self], 1);
    long count = done[self].value;
    unlock(pair);
    struct stat trace = {0};
    if (getenv("TRACE")) OK(stat(getenv("TRACE"), &trace));
    CHECK(dprintf(STDOUT_FILENO, "%d %ld %ld\n", self, count, trace.st_size) > 0);
}

static void verify_receipts(const char *path, long cut) {
    FILE *file = fopen(path, "r");
    CHECK(file);
    for (long thread, count, traced; fscanf(file, "%ld %ld %ld", &thread, &count, &traced) == 3;)
        CHECK(traced > cut || count <= done[thread].value);
}

static const struct workload {
    const char *name;
    void (*step)(int self), (*verify)(void);
} workloads[] = {
    {"nested", nested, verify_transfers},         {"chained", chained, verify_transfers},
    {"conditions", conditions, verify_conditions}, {"barriers", barriers, verify_in_step},
    {"checkpoints", checkpoints, verify_in_step}, {"handover", handover, verify_handover},
    {"list", list, verify_list},                  {"receipts", receipts, verify_transfers},
    {"sheets", sheets, verify_sheets},            {"scattered", scattered, verify_scattered},
    {"phases", phases, verify_phases},            {"hoard", hoard, verify_list},
    {"bursts", bursts, verify_transfers},         {NULL, NULL, NULL},
}, *workload = workloads;

static void *work(void *index) {
    seed = in_ms(CLOCK_REALTIME, 0).tv_nsec;
    for (;;) workload->step((intptr_t)index);
    return NULL;
}

/* The ledger is a named object, or the file that LEDGER_FILE names. */
static struct ledger *open_ledger(void) {
    const char *path = getenv("LEDGER_FILE");
    if (!path) return nvmalloc(sizeof *ledger, "ledger");
    int file = open(path, O_RDWR);
    OK(ftruncate(file, sizeof *ledger));
    return mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

int main(int argc, char **argv) {
    CHECK(argc >= 3 && (ledger = open_ledger()) && ledger != MAP_FAILED);
    cells = ledger->cells, done = ledger->done;
    while (strcmp(workload->name, argv[2]) != 0) CHECK((++workload)->name);
    workload->verify();
    if (strcmp(argv[1], "work") == 0) {
        if (workload->step == scattered || workload->step == phases) make_table();
        if (workload->step == hoard) work(0);
        OK(pthread_barrier_init(&barrier, NULL, THREADS));
        in_threads(THREADS, work);
    }
    if (argc > 3) verify_receipts(argv[3], argc > 4 ? atol(argv[4]) : 0);
    printf("%ld\n", total_done());
}
