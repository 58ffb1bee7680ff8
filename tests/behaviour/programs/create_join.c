/* A thread sees what came before its start, and each form of join sees what it did. */
#include "check.h"

static void *twice(void *value) {
    await(1);
    *(int *)value *= 2;
    return value;
}

static void *leave(void *value) { pthread_exit(twice(value)); }

static void *deep(void *value) {
    volatile char frame[12 << 20];
    frame[0] = 1;
    char name[16];
    OK(pthread_setname_np(pthread_self(), "deep"));
    CHECK(pthread_getname_np(pthread_self(), name, sizeof name) == 0 && strcmp(name, "deep") == 0);
    return frame[0] ? twice(value) : NULL;
}

int main(void) {
    int *value = persistent(sizeof *value), on_stack = 4;
    *value = 1;
    pthread_t thread = start(twice, value);
    struct timespec deadline = in_ms(CLOCK_REALTIME, 5);
    CHECK(pthread_tryjoin_np(thread, NULL) == EBUSY);
    CHECK(pthread_timedjoin_np(thread, NULL, &deadline) == ETIMEDOUT);
    reach(1);
    while (pthread_tryjoin_np(thread, NULL) == EBUSY) usleep(100);
    CHECK(*value == 2);

    deadline = in_ms(CLOCK_REALTIME, 60000);
    OK(pthread_timedjoin_np(start(twice, value), NULL, &deadline));
    CHECK(join(start(leave, value)) == value && *value == 8);
    CHECK(join(start(twice, &on_stack)) == &on_stack && on_stack == 8);

    pthread_attr_t attributes;
    OK(pthread_attr_init(&attributes));
    OK(pthread_attr_setstacksize(&attributes, 16 << 20));
    OK(pthread_create(&thread, &attributes, deep, value));
    CHECK(join(thread) == value && *value == 16);
    OK(pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN));
    OK(pthread_create(&thread, &attributes, twice, value));
    CHECK(join(thread) == value && *value == 32);
}
