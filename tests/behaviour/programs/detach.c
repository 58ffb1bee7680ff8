/* Detached threads come and go, more of them than could live at once. */
#include "check.h"

static sem_t done;

static void *add(void *value) {
    ++*(int *)value;
    OK(sem_post(&done));
    return NULL;
}

int main(void) {
    int *value = persistent(sizeof *value);
    pthread_attr_t detached;
    OK(pthread_attr_init(&detached));
    OK(pthread_attr_setdetachstate(&detached, PTHREAD_CREATE_DETACHED));
    OK(sem_init(&done, 0, 0));
    for (int i = 0; i < 1500; i++) {
        pthread_t thread;
        OK(pthread_create(&thread, i % 2 ? &detached : NULL, add, value));
        if (i % 2 == 0) OK(pthread_detach(thread));
        OK(sem_wait(&done));
    }
    CHECK(*value == 1500);
}
