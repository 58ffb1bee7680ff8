/* A thread forks while another commits. The child has a copy of all memory, and harms nothing. */
#include "check.h"

static int in_global = 1, prepared;
static char *stored;

static void prepare(void) { prepared++; }

static void *scribble(void *unused) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    OK(pthread_mutex_lock(&lock));
    memset(stored, 9, 4 * PAGE);
    in_global = 9;
    free(strdup("the child allocates"));
    OK(pthread_mutex_unlock(&lock));
    return unused;
}

static void *fork_often(void *unused) {
    for (int i = 1; i <= 10; i++) {
        volatile int on_stack = 1;
        stored[0] = i;
        pid_t parent = getpid(), child = fork();
        if (child == 0) {
            usleep(2000);
            CHECK(getppid() == parent && getpid() != parent);
            CHECK(stored[0] == i && stored[3 * PAGE] == 1 && in_global == 1);
            on_stack = 9;
            in_threads(1, scribble);
            CHECK(stored[0] == 9);
            exit(5);
        }
        stored[0] = 0, in_global = 2;
        CHECK(exit_code_of(child) == 5);
        CHECK(stored[0] == 0 && stored[3 * PAGE] == 1 && in_global == 2 && on_stack == 1);
        in_global = 1;
    }
    return unused;
}

/* The child's malloc shrinks and grows a heap that has grown since the start. */
static void fork_with_a_grown_heap(void) {
    enum { BLOCKS = 100, SIZE = 50000 };
    char *blocks[BLOCKS], *beyond = sbrk(PAGE);
    for (int i = 0; i < BLOCKS; i++) blocks[i] = memset(malloc(SIZE), i, SIZE);
    *beyond = 7;
    char *end = sbrk(0);
    pid_t child = fork();
    if (child == 0) {
        CHECK(sbrk(PAGE) == end && sbrk(-PAGE) == end + PAGE && *beyond == 7);
        for (int i = BLOCKS - 1; i >= BLOCKS / 2; i--) free(blocks[i]);
        for (int i = 0; i < BLOCKS; i++) CHECK(memset(malloc(SIZE), 0, SIZE));
        exit(blocks[BLOCKS / 2 - 1][SIZE - 1]);
    }
    CHECK(exit_code_of(child) == BLOCKS / 2 - 1);
}

int main(void) {
    fork_with_a_grown_heap();
    struct committer committer;
    stored = memset(persistent(4 * PAGE), 1, 4 * PAGE);
    OK(pthread_atfork(prepare, NULL, NULL));
    start_committer(&committer);
    in_threads(1, fork_often);
    stop_committer(&committer);
    CHECK(prepared == 10 && stored[3 * PAGE] == 1);
}
