/* A thread is cancelled in each kind of wait, and its cleanup handlers run. */
#include "check.h"

static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static pthread_cond_t cond = PTHREAD_COND_INITIALIZER;
static sem_t never;
static int ends[2], *cleaned;
static pthread_t main_thread;

static void clean(void *unused) {
    (void)unused;
    ++*cleaned;
    OK(pthread_mutex_unlock(&lock));
}

static void *wait_forever(void *way) {
    OK(pthread_mutex_lock(&lock));
    pthread_cleanup_push(clean, NULL);
    reach((intptr_t)way + 1);
    for (;;) switch ((intptr_t)way) {
        case 0: pthread_cond_wait(&cond, &lock); break;
        case 1: sem_wait(&never); break;
        case 2: CHECK(read(ends[0], persistent(1), 1) < 0); break;
        case 3: sleep(1000); break;
        case 4: pthread_testcancel(); break;
        case 5: pthread_join(main_thread, NULL); break;
        default:
            pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
            for (;;) {}
        }
    pthread_cleanup_pop(0);
    return NULL;
}

int main(void) {
    cleaned = persistent(sizeof *cleaned);
    main_thread = pthread_self();
    OK(sem_init(&never, 0, 0));
    OK(pipe(ends));
    for (intptr_t way = 0; way < 7; way++) {
        pthread_t thread = start(wait_forever, (void *)way);
        await(way + 1);
        usleep(5000);
        OK(pthread_cancel(thread));
        CHECK(join(thread) == PTHREAD_CANCELED && *cleaned == way + 1);
    }
}
