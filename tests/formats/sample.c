/* usage: sample named|heap|file|pools|spaces add|crash|read
 * `add` appends a link to a chain and ends well. `crash` does too, begins another, and is killed.
 * `read` prints the chain. The stored samples hold these layouts, so they must not change. */
#define _GNU_SOURCE
#include <nvthreads.h>
#include <petamem.h>
#include <pmo.h>
#include <smv.h>

#include "../behaviour/programs/check.h"

/* The first link takes a slot, and the second whole blocks. */
struct link { uint64_t next, size; char text[]; };
struct root { uint64_t count, first; };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *medium;
static pmo_pool *pool;
static struct root *root;

static int is(const char *name) { return strcmp(medium, name) == 0; }

static struct link *at(uint64_t link) {
    return pool ? pmo_direct_in(pool, link) : (void *)(link + (is("file") ? (uintptr_t)root : 0));
}

static void add(void) {
    uint64_t size = root->count == 1 ? 70000 : 100, link = 64 + root->count * 80000;
    if (pool) link = pmo_alloc(pool, size);
    else if (is("spaces")) link = (uintptr_t)petamem_malloc(NULL, petamem_get_id(), size);
    else if (!is("file")) link = (uintptr_t)(is("heap") ? malloc(size) : nvmalloc(size, NULL));
    CHECK(link);
    *at(link) = (struct link){root->first, size};
    sprintf(at(link)->text, "link-%lu", ++root->count);
    ((char *)at(link))[size - 1] = '.';
    root->first = link;
}

static void print(void) {
    printf("%lu:", root->count);
    for (uint64_t link = root->first; link; link = at(link)->next)
        printf(" %s%c", at(link)->text, ((char *)at(link))[at(link)->size - 1]);
    puts("");
}

/* The plain pool changes by psync and has a snapshot, and the encrypted one by transactions. */
static void in_pools(const char *verb) {
    static const char key[PMO_KEY_SIZE] = "the key of the sample";
    const char *names[] = {"plain", "encrypted", "snapshot"};
    int reads = strcmp(verb, "read") == 0;
    pmo_pool *pools[3];
    for (int i = 0; i < 2 + reads; i++) {
        pool = pmo_attach(names[i], i == 2 ? PMO_READ : PMO_WRITE, i == 1 ? key : NULL);
        if (!pool && !reads) pool = pmo_create(names[i], 0, 0600, i == 1 ? key : NULL);
        CHECK((pools[i] = pool) && (root = (void *)at(pmo_root(pool, i == 2 ? 0 : sizeof *root))));
        if (reads) {
            print();
            continue;
        }
        if (i == 1) OK(pmo_tx_begin() || pmo_tx_add(pmo_oid_of(root), sizeof *root));
        add();
        OK(i == 1 ? pmo_tx_commit() : pmo_psync(pool));
        if (i == 0 && root->count == 1) OK(pmo_snapshot(pool, "snapshot"));
    }
    if (strcmp(verb, "crash") == 0) add(), raise(SIGKILL);
    for (int i = 0; i < 2 + reads; i++) OK(pmo_detach(pools[i]));
}

/* The chain is in the second space, which has a snapshot, a private variable, and a grant to a copy
 * of this program. Another space was killed. */
static void in_spaces(const char *verb) {
    int *spaces, *snapshots;
    if (strcmp(verb, "visit") == 0) {
        int main = petamem_main_init();
        CHECK(petamem_malloc("корень", atoi(getenv("SPACE")), sizeof *root) && main > 0);
        return (void)puts("granted");
    }
    OK(system("cp sample granted") || smv_main_init(true));
    int count = petamem_recover(&spaces), killed = count == 1 ? petamem_create() : 0;
    int space = killed ? petamem_create() : spaces[1];
    OK(petamem_switch_ams(petamem_get_id(), space));
    long *secret = petamem_domain_malloc("secret", petamem_domain_create("keys"), sizeof *secret);
    CHECK(secret && (root = petamem_malloc("корень", space, sizeof *root)));
    if (strcmp(verb, "read") == 0) {
        printf("%s, %d spaces\n", petamem_crashed() ? "crashed" : "clean", count);
        long latest = *secret;
        print();
        CHECK(petamem_snapshots(space, &snapshots) == 1);
        OK(petamem_switch_ams(space, snapshots[0]));
        print();
        printf("secret %ld\n", latest);
        char command[64];
        sprintf(command, "SPACE=%d ./granted spaces visit", space);
        OK(petamem_main_finalize() || fflush(stdout) || system(command));
        return;
    }
    add(), ++*secret;
    OK(petamem_persist());
    if (killed) OK(petamem_kill(killed) || petamem_grant(space, "granted") || petamem_snapshot(space) < 0);
    if (strcmp(verb, "crash") == 0) add(), raise(SIGKILL);
    OK(petamem_main_finalize());
}

int main(int argc, char **argv) {
    CHECK(argc == 3 && (medium = argv[1]));
    if (is("pools")) return in_pools(argv[2]), 0;
    if (is("spaces")) return in_spaces(argv[2]), 0;
    if (is("file")) {
        int file = open("mapped", O_RDWR | O_CREAT, 0600);
        OK(ftruncate(file, 1 << 18));
        root = mmap(NULL, 1 << 18, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    } else {
        root = nvmalloc(sizeof *root, "корень");
    }
    CHECK(root && root != MAP_FAILED);
    if (strcmp(argv[2], "read") == 0) return print(), 0;
    add();
    OK(nvcheckpoint());
    if (strcmp(argv[2], "crash") == 0) OK(pthread_mutex_lock(&lock)), add(), raise(SIGKILL);
}
