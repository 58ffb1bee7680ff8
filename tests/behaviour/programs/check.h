/* What the behaviour programs share. Each checks itself, and must end as it does without nvthreads. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096 };

#define CHECK(condition) check(!!(condition), #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == 0)

static inline void check(int holds, const char *text, const char *file, int line) {
    if (holds) return;
    fprintf(stderr, "%s:%d: failed: %s (errno: %s)\n", file, line, text, strerror(errno));
    _exit(99);
}

/* Zeroed memory that is persistent in whichever mode the program runs. */
static inline void *persistent(size_t size) {
    const char *mode = getenv("TEST_MODE");
    void *memory;
    if (mode && strcmp(mode, "named") == 0) {
        void *symbol = dlsym(RTLD_DEFAULT, "nvmalloc");
        CHECK(symbol);
        memory = ((void *(*)(size_t, const char *))symbol)(size, NULL);
    } else {
        memory = calloc(1, size);
    }
    CHECK(memory);
    return memory;
}

static inline pthread_t start(void *(*body)(void *), void *argument) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, body, argument));
    return thread;
}

static inline void *join(pthread_t thread) {
    void *result;
    OK(pthread_join(thread, &result));
    return result;
}

/* Runs count threads to their end. Each gets its index. */
static inline void in_threads(int count, void *(*body)(void *)) {
    pthread_t *threads = (pthread_t *)malloc(count * sizeof *threads);
    for (intptr_t i = 0; i < count; i++) threads[i] = start(body, (void *)i);
    for (int i = 0; i < count; i++) join(threads[i]);
    free(threads);
}

/* Steps order threads by an atomic in volatile memory, which neither publishes nor acquires. */
static int current_step;

static inline void reach(int step) { __atomic_store_n(&current_step, step, __ATOMIC_SEQ_CST); }

static inline void await(int step) {
    while (__atomic_load_n(&current_step, __ATOMIC_SEQ_CST) < step) usleep(200);
}

static inline struct timespec in_ms(clockid_t clock, long ms) {
    struct timespec time;
    OK(clock_gettime(clock, &time));
    time.tv_nsec += ms * 1000000;
    time.tv_sec += time.tv_nsec / 1000000000;
    time.tv_nsec %= 1000000000;
    return time;
}

static inline int has_passed(clockid_t clock, struct timespec time) {
    struct timespec now = in_ms(clock, 0);
    return now.tv_sec > time.tv_sec || (now.tv_sec == time.tv_sec && now.tv_nsec >= time.tv_nsec);
}

static inline void mask_signal(int how, int number) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    OK(pthread_sigmask(how, &set, NULL));
}

static inline int exit_code_of(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}

/* A thread that commits all the time, until it is stopped. */
struct committer {
    pthread_t thread;
    pthread_mutex_t lock;
    int stop;
    long *pair;
};

static inline void *keep_committing(void *argument) {
    struct committer *self = (struct committer *)argument;
    for (int stop = 0; !stop; usleep(50)) {
        OK(pthread_mutex_lock(&self->lock));
        CHECK(self->pair[0]++ == self->pair[PAGE]++);
        stop = self->stop;
        OK(pthread_mutex_unlock(&self->lock));
    }
    return NULL;
}

static inline void start_committer(struct committer *self) {
    OK(pthread_mutex_init(&self->lock, NULL));
    self->stop = 0;
    self->pair = (long *)persistent((PAGE + 1) * sizeof(long));
    self->thread = start(keep_committing, self);
}

static inline void stop_committer(struct committer *self) {
    OK(pthread_mutex_lock(&self->lock));
    self->stop = 1;
    OK(pthread_mutex_unlock(&self->lock));
    join(self->thread);
    CHECK(self->pair[0] > 0 && self->pair[0] == self->pair[PAGE]);
}

/* Whether the calling thread's next store to `address` will fault. */
static inline int is_protected(const volatile void *address) {
    FILE *maps = fopen("/proc/thread-self/maps", "r");
    uintptr_t from, to;
    char modes[5];
    CHECK(maps);
    do CHECK(fscanf(maps, "%lx-%lx %4s%*[^\n]", &from, &to, modes) == 3);
    while (to <= (uintptr_t)address);
    OK(fclose(maps));
    return modes[1] != 'w';
}
