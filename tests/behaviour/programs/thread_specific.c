/* Each thread has its own values, and the joiner sees what their destructors stored. */
#include "check.h"

static pthread_key_t keys[100];
static int *destroyed;
static __thread intptr_t own = -1;

static void destroy(void *value) {
    destroyed[own] += *(int *)value;
    free(value);
}

static void *work(void *index) {
    CHECK(own == -1);
    own = (intptr_t)index;
    for (int i = 0; i < 100; i++) {
        int *value = malloc(sizeof *value);
        *value = own + 1;
        CHECK(!pthread_getspecific(keys[i]));
        OK(pthread_setspecific(keys[i], value));
    }
    return NULL;
}

int main(void) {
    destroyed = persistent(4 * sizeof *destroyed);
    for (int i = 0; i < 100; i++) OK(pthread_key_create(&keys[i], destroy));
    in_threads(4, work);
    for (int i = 0; i < 4; i++) CHECK(destroyed[i] == 100 * (i + 1));
}
