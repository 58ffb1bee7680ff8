#include "check.h"
#include <petamem.h>
#include <smv.h>

static void *work(void *key) { return *(char *)key == 0 ? key : NULL; }

int main(void) {
    pthread_t thread;
    void *seen;
#include "example"
    CHECK(key && pthread_join(thread, &seen) == 0 && seen == key && memdom_of(key) == keys);
}
