/* A thread's name can be set and read from another thread. */
#include "check.h"

static pthread_t first;

static void *named(void *unused) {
    char name[16];
    await(1);
    CHECK(pthread_getname_np(pthread_self(), name, sizeof name) == 0 && strcmp(name, "worker one") == 0);
    CHECK(pthread_getname_np(first, name, sizeof name) == 0 && strcmp(name, "chief") == 0);
    return unused;
}

int main(void) {
    first = pthread_self();
    pthread_t thread = start(named, NULL);
    CHECK(pthread_setname_np(thread, "a name that is too long") == ERANGE);
    OK(pthread_setname_np(thread, "worker one") || pthread_setname_np(first, "chief"));
    reach(1), join(thread);
}
