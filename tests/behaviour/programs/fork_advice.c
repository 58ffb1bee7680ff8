/* What a forked child is not to get, every thread still has. */
#include "check.h"
#include <sys/random.h>

enum { PLAIN = MAP_PRIVATE | MAP_ANONYMOUS, DROPPABLE = 8 | MAP_ANONYMOUS, UNKNOWN_ADVICE = 9999 };

static char *wiped, *withheld, *restored, *reused, *droppable;

static char *pages(void *at, int count, int flags) {
    char *start = mmap(at, count * PAGE, PROT_READ | PROT_WRITE, flags, -1, 0);
    return start == MAP_FAILED ? NULL : memset(start, 1, count * PAGE);
}

static void *fork_and_look(void *unused) {
    uint64_t *theirs = (uint64_t *)pages(NULL, 1, MAP_SHARED | MAP_ANONYMOUS), ours;
    CHECK(wiped[0] && withheld[0] && getrandom(&ours, 8, 0) == 8);
    pid_t child = fork();
    if (child == 0) {
        CHECK(!wiped[0] && wiped[PAGE] && restored[0] && reused[0] && !(droppable && droppable[0]));
        CHECK(madvise(withheld, PAGE, MADV_NORMAL) == -1 && errno == ENOMEM);
        _exit(getrandom(theirs, 8, 0) != 8);
    }
    OK(exit_code_of(child));
    CHECK(wiped[0] && withheld[0] && getrandom(&ours, 8, 0) == 8 && ours != *theirs);
    return unused;
}

int main(void) {
    char *first = pages(NULL, 1, PLAIN);
    wiped = pages(NULL, 2, PLAIN), restored = pages(NULL, 1, PLAIN), reused = pages(NULL, 1, PLAIN);
    withheld = pages(NULL, 1, MAP_SHARED | MAP_ANONYMOUS), droppable = pages(NULL, 1, DROPPABLE);
    OK(madvise(first, PAGE, MADV_WIPEONFORK) || madvise(withheld, PAGE, MADV_DONTFORK));
    CHECK(mremap(first, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, wiped) == wiped);
    OK(madvise(restored, PAGE, MADV_DONTFORK) || madvise(restored, PAGE, MADV_DOFORK));
    CHECK(madvise(reused, PAGE, MADV_WIPEONFORK) == 0 && pages(reused, 1, PLAIN | MAP_FIXED));

    CHECK(madvise(withheld, PAGE, MADV_WIPEONFORK) == -1 && errno == EINVAL);
    CHECK(madvise(reused, PAGE, UNKNOWN_ADVICE) == -1 && errno == EINVAL);
    CHECK(madvise(reused, PAGE, MADV_REMOVE) == -1 && errno == EINVAL);
    CHECK(mremap(reused, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, reused) == MAP_FAILED && errno == EINVAL);
    CHECK(mremap(reused, PAGE, PAGE, MREMAP_FIXED, restored) == MAP_FAILED && errno == EINVAL);
    in_threads(1, fork_and_look);
}
