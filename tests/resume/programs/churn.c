/* Makes and removes many small files, and fails if any is not as it should be: churn STEPS.
 * Each step fills a directory, and removes the one from some steps before. */
#include "steps.h"

enum { FILES = 30, KEPT = 12 };

static void fill(long step) {
    char name[64], final[64];
    sprintf(name, "d%ld", step);
    CHECK(mkdir(name, 0750) == 0);
    for (long i = 0; i < FILES; i++) {
        sprintf(final, "d%ld/%ld", step, i);
        sprintf(name, i % 3 ? "d%ld/%ld" : "d%ld/part", step, i);
        long value = step * FILES + i;
        int fd = open(name, O_WRONLY | O_CREAT | O_EXCL, 0644);
        CHECK(fd >= 0 && pwrite(fd, &value, sizeof value, 0) == sizeof value && close(fd) == 0);
        CHECK(i % 3 || (i % 2 ? link(name, final) || unlink(name) : rename(name, final)) == 0);
    }
}

static void empty(long step) {
    char name[64];
    for (long i = 0, value; i < FILES; i++) {
        sprintf(name, "d%ld/%ld", step, i);
        int fd = open(name, O_RDONLY);
        CHECK(read(fd, &value, sizeof value) == sizeof value && value == step * FILES + i);
        CHECK(close(fd) == 0 && unlink(name) == 0);
    }
    sprintf(name, "d%ld", step);
    CHECK(rmdir(name) == 0);
}

int main(int count, char **words) {
    CHECK(count == 2);
    for (long step = 0; takes(step, atol(words[1])); step++) {
        fill(step);
        if (step >= KEPT)
            empty(step - KEPT);
        printf("%ld\n", step);
        fflush(stdout);
        usleep(3000);
    }
}
