/* usage: edges limits | edges pools | edges name TEXT */
#define _GNU_SOURCE
#include <nvthreads.h>
#include <pmo.h>
#include <sys/resource.h>

#include "../behaviour/programs/check.h"

#define REFUSED(call, code, words) \
    (errno = 0, CHECK(!(call) && errno == (code) && strstr(nvthreads_errmsg(), words)))

static const char *name_of(size_t length) {
    static char name[2000];
    name[length] = 0;
    return memset(name, 'n', length);
}

static void *nothing(void *unused) { return unused; }

/* After each refusal the program goes on. */
static void limits(void) {
    CHECK(nvmalloc(1, name_of(1008)));
    REFUSED(nvmalloc(1, name_of(1009)), ENAMETOOLONG, "at most 1008 bytes");
    REFUSED(nvmalloc((size_t)2 << 40, "heap"), ENOMEM, "no room");
    REFUSED(nvmalloc(SIZE_MAX, "all"), ENOMEM, "no room");
    void *half = nvmalloc((size_t)1 << 40, NULL);
    REFUSED(nvmalloc((size_t)1 << 40, NULL), ENOMEM, "no room");
    CHECK(half && nvfree(half) == 0);

    struct rlimit usual;
    pthread_t thread;
    OK(getrlimit(RLIMIT_NPROC, &usual));
    OK(setrlimit(RLIMIT_NPROC, &(struct rlimit){1, usual.rlim_max}));
    CHECK(pthread_create(&thread, NULL, nothing, NULL) == EAGAIN);
    OK(setrlimit(RLIMIT_NPROC, &usual));
    in_threads(2, nothing);
}

static void pools(void) {
    CHECK(pmo_create(name_of(255), 0, 0600, NULL));
    REFUSED(pmo_create(name_of(256), 0, 0600, NULL), ENAMETOOLONG, "255 bytes");
    REFUSED(pmo_create("large", ((size_t)4 << 30) + 1, 0600, NULL), EINVAL, "4294967296");
    struct pmo_options small = {.struct_size = sizeof small, .limit = 1 << 20, .mode = 0600};
    pmo_pool *pool = pmo_create_with("small", &small);
    REFUSED(pmo_alloc(pool, 1 << 20), ENOMEM, "small");
    REFUSED(pmo_alloc(pool, SIZE_MAX), ENOMEM, "small");
    CHECK(pmo_alloc(pool, 1 << 19) && pmo_psync(pool) == 0);

    /* The number of pools ends with the addresses. */
    OK(setrlimit(RLIMIT_AS, &(struct rlimit){(size_t)6 << 30, (size_t)6 << 30}));
    REFUSED(pmo_create("one more", 0, 0600, NULL), ENOMEM, "a lower limit");
    CHECK(pmo_create_with("one more", &small));
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    if (strcmp(argv[1], "limits") == 0) limits();
    if (strcmp(argv[1], "pools") == 0) pools();
    if (argc == 3) {
        /* The text names an object that holds it, and a pointer for `check` to list. */
        struct { void *pointer; char text[200]; } *object = nvmalloc(sizeof *object, argv[2]);
        CHECK(object && strlen(argv[2]) < sizeof object->text);
        printf("%s", object->text);
        object->pointer = &current_step;
        strcpy(object->text, argv[2]);
    }
}
