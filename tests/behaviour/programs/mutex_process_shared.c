/* A process-shared mutex and semaphore in shared memory still work with a forked child. */
#include "check.h"

static struct {
    pthread_mutex_t lock;
    sem_t done;
    long counter;
} *shared;

static void *count(void *unused) {
    for (int i = 0; i < 20000; i++) {
        OK(pthread_mutex_lock(&shared->lock));
        long seen = shared->counter;
        if (i % 1000 == 0) usleep(100);
        shared->counter = seen + 1;
        OK(pthread_mutex_unlock(&shared->lock));
    }
    return unused;
}

int main(void) {
    shared = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_t attributes;
    OK(pthread_mutexattr_init(&attributes));
    OK(pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED));
    OK(pthread_mutex_init(&shared->lock, &attributes));
    OK(sem_init(&shared->done, 1, 0));
    pid_t child = fork();
    in_threads(2, count);
    if (child == 0) _exit(sem_post(&shared->done));
    OK(sem_wait(&shared->done));
    OK(exit_code_of(child));
    CHECK(shared->counter == 80000);
}
