/* One thread loads a plugin by $ORIGIN after the others have started, and all can call it. */
#include "check.h"

static pthread_barrier_t barrier;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int (*call)(void), calls;

static void *work(void *index) {
    void *plugin = NULL;
    for (int round = 0; round < 2; round++) {
        pthread_barrier_wait(&barrier);
        if ((intptr_t)index == round) {
            CHECK(plugin = dlopen("$ORIGIN/plugin", RTLD_NOW));
            CHECK(call = dlsym(plugin, "call"));
            calls = 100;
        }
        pthread_barrier_wait(&barrier);
        OK(pthread_mutex_lock(&lock));
        CHECK(call() == ++calls);
        OK(pthread_mutex_unlock(&lock));
        pthread_barrier_wait(&barrier);
        if ((intptr_t)index == round) OK(dlclose(plugin));
    }
    return NULL;
}

int main(void) {
    OK(pthread_barrier_init(&barrier, NULL, 3));
    in_threads(3, work);
}
