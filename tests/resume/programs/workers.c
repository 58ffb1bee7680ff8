/* Threads that come and go, share a table under mutexes that hold their ids, and signal each other.
 * It checks its ids and the vDSO's functions all the time, and prints a line after each round.
 * Usage: workers ROUNDS */
#include "steps.h"
#include <math.h>
#include <sched.h>

enum { THREADS = 3, CELLS = 1 << 17 };

static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static uint64_t table[CELLS];
static pid_t process;
static __thread volatile int signalled;

static void on_signal(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)context;
    signalled = info->si_pid == process;
}

static void *work(void *seed) {
    uint64_t state = (uintptr_t)seed;
    pid_t own = gettid();
    double last = 0, sum = 0;
    for (int turn = 0; turn < 4; turn++) {
        CHECK(pthread_mutex_lock(&lock) == 0);
        for (int i = 0; i < 10000; i++) {
            sum += sqrt((double)i);
            table[next_random(&state) % CELLS] += (uint64_t)sum;
            double now = seconds(CLOCK_MONOTONIC);
            CHECK(now >= last);
            last = now;
        }
        CHECK(pthread_mutex_unlock(&lock) == 0);
        signalled = 0;
        CHECK(pthread_kill(pthread_self(), SIGUSR1) == 0 && signalled);
        CHECK(gettid() == own && getpid() == process && kill(process, 0) == 0);
        CHECK(sched_getcpu() >= 0 && time(NULL) > 1000000000);
    }
    return NULL;
}

int main(int count, char **words) {
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    CHECK(count == 2 && sigaction(SIGUSR1, &action, NULL) == 0);
    process = getpid();
    for (long round = 0; takes(round, atol(words[1])); round++) {
        pthread_t threads[THREADS];
        for (long i = 0; i < THREADS; i++)
            CHECK(pthread_create(&threads[i], NULL, work, (void *)(round * THREADS + i)) == 0);
        for (int i = 0; i < THREADS; i++)
            CHECK(pthread_join(threads[i], NULL) == 0);
        uint64_t digest = 0;
        for (int i = 0; i < CELLS; i++)
            digest = digest * 31 + table[i];
        printf("%ld %016lx\n", round, digest);
        fflush(stdout);
    }
}
