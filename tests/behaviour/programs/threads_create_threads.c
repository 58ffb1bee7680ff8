/* A thread outlives the thread that created it, and another joins it. */
#include "check.h"

static pthread_t *line;

static void *descend(void *depth) {
    intptr_t next = (intptr_t)depth + 1;
    await(next);
    if (next < 8) line[next] = start(descend, (void *)next);
    return depth;
}

int main(void) {
    line = persistent(8 * sizeof *line);
    line[0] = start(descend, NULL);
    for (intptr_t depth = 0; depth < 8; depth++) {
        reach(depth + 1);
        CHECK(join(line[depth]) == (void *)depth);
    }
}
