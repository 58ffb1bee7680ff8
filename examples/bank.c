/* Moves money between accounts for ever, the right way or the wrong way, for `crashtest` to judge.
 *
 *     cc -O2 examples/bank.c -o bank $(pkg-config --cflags --libs nvthreads)
 *     nvthreads crashtest --verify './bank audit' -- ./bank right
 *     nvthreads crashtest --verify './bank audit' -- ./bank wrong
 *
 * Both are free of data races, and both balance as long as nothing crashes. */
#include <err.h>
#include <nvthreads.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { ACCOUNTS = 1000 };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long *balances;
static bool wrong;

static void *transfer(void *index) {
    for (unsigned seed = (uintptr_t)index;;) {
        long amount = 1 + rand_r(&seed) % 100;
        pthread_mutex_lock(&lock);
        balances[rand_r(&seed) % ACCOUNTS] -= amount;
        if (wrong) {
            /* This unlock commits half a transfer. */
            pthread_mutex_unlock(&lock);
            pthread_mutex_lock(&lock);
        }
        balances[rand_r(&seed) % ACCOUNTS] += amount;
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

static int audit(void) {
    long total = 0;
    for (int i = 0; i < ACCOUNTS; i++) total += balances[i];
    if (total != 0) warnx("the books are off by %ld", total);
    return total != 0;
}

int main(int argc, char **argv) {
    const char *verb = argc == 2 ? argv[1] : "";
    wrong = strcmp(verb, "wrong") == 0;
    if (!wrong && strcmp(verb, "right") && strcmp(verb, "audit")) errx(2, "say right, wrong or audit");
    if (!(balances = nvmalloc(ACCOUNTS * sizeof *balances, "balances")))
        errx(1, "%s", nvthreads_errmsg());
    if (strcmp(verb, "audit") == 0) return audit();

    pthread_t other;
    if (pthread_create(&other, NULL, transfer, (void *)1)) errx(1, "cannot start a thread");
    transfer(NULL);
}
