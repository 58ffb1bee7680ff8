/* A plugin that binds to its own libraries first still shares blocks and locks with the program. */
#include "check.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void (*replace)(long **, pthread_mutex_t *);
static long *count;

static void *work(void *index) {
    for (int i = 0; i < 2000; i++) {
        if (index) {
            replace(&count, &lock);
            continue;
        }
        OK(pthread_mutex_lock(&lock));
        CHECK(count = realloc(count, 8 + i % 300));
        ++*count;
        OK(pthread_mutex_unlock(&lock));
    }
    return NULL;
}

int main(void) {
    void *plugin = dlopen("$ORIGIN/plugin", RTLD_LAZY | RTLD_DEEPBIND);
    CHECK(plugin && (replace = dlsym(plugin, "replace")) && (count = calloc(1, sizeof *count)));
    in_threads(2, work);
    printf("%ld\n", *count);
}
