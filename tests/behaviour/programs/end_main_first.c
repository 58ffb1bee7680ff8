/* After the main thread's pthread_exit the others go on, and the last one runs the exit handlers. */
#include "check.h"

static pthread_t main_thread;

static void farewell(void) { puts("exit handler"); }

static void *outlive(void *value) {
    CHECK(join(main_thread) == value);
    printf("%d\n", *(int *)value);
    return NULL;
}

int main(void) {
    int *value = persistent(sizeof *value);
    main_thread = pthread_self();
    atexit(farewell);
    start(outlive, value);
    *value = 42;
    pthread_exit(value);
}
