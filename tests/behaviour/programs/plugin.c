/* What dlopen.c loads: it has data, zeroed data, a constructor and a thread-local variable. */
#include "check.h"

static int calls = 99, zeroed[4 * PAGE];
static __thread int own = 7;

__attribute__((constructor)) static void load(void) { calls++; }

int call(void) {
    CHECK(own++ == 7 && zeroed[3 * PAGE]++ == calls - 100);
    return ++calls;
}
