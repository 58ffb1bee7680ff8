/* What one thread does to anonymous memory and to the break holds for the others. */
#include "check.h"

static char *area, *reserved, *grown;

static void *change(void *unused) {
    area = mmap(NULL, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(area, 1, 4 * PAGE);
    CHECK((area = mremap(area, 4 * PAGE, 4096 * PAGE, MREMAP_MAYMOVE)) != MAP_FAILED);
    OK(madvise(area + PAGE, PAGE, MADV_DONTNEED));
    int fixed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    CHECK(mmap(area + 2 * PAGE, PAGE, PROT_READ | PROT_WRITE, fixed, -1, 0) == area + 2 * PAGE);
    OK(mprotect(reserved, PAGE, PROT_READ | PROT_WRITE));
    reserved[0] = 2;
    CHECK((grown = sbrk(16 * PAGE)) != (void *)-1);
    grown[15 * PAGE] = 3;
    return unused;
}

int main(void) {
    reserved = mmap(NULL, 1L << 32, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    in_threads(1, change);
    CHECK(area[0] == 1 && !area[PAGE] && !area[2 * PAGE] && area[3 * PAGE] == 1 && !area[4095 * PAGE]);
    CHECK(reserved[0]++ == 2 && grown[15 * PAGE] == 3);
    OK(munmap(area, 4096 * PAGE));
    area = mmap(NULL, 4096 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(!area[0] && !area[3 * PAGE]);
}
