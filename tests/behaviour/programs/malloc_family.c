/* Every allocation function keeps its contract. */
#include "check.h"
#include <malloc.h>

static void aligned(void *block, size_t alignment, size_t size) {
    CHECK(block && (uintptr_t)block % alignment == 0 && malloc_usable_size(block) >= size);
    memset(block, 0xff, malloc_usable_size(block));
    free(block);
}

static void *exercise(void *unused) {
    for (size_t size = 1; size < 4 << 20; size = size * 5 / 2 + 1) {
        void *block;
        aligned(malloc(size), 16, size);
        char *zeroed = calloc(size, 1);
        for (size_t i = 0; i < size; i++) CHECK(zeroed[i] == 0);
        aligned(zeroed, 16, size);
        OK(posix_memalign(&block, 256, size));
        aligned(block, 256, size);
        aligned(aligned_alloc(64, size), 64, size);
        aligned(memalign(1 << 16, size), 1 << 16, size);
        aligned(valloc(size), PAGE, size);
        aligned(pvalloc(size), PAGE, size);
    }
    char *text = strdup("from libc");
    for (size_t size = 16; size < 4 << 20; size *= 3) text = reallocarray(text, size, 1);
    CHECK(strcmp(text = realloc(text, 10), "from libc") == 0);

    volatile size_t huge = SIZE_MAX / 2;
    void *block;
    CHECK(!malloc(huge) && errno == ENOMEM && !calloc(huge, 4) && !reallocarray(NULL, huge, 4));
    CHECK(posix_memalign(&block, 24, 8) == EINVAL);
    aligned(malloc(0), 16, 0);
    free(text);
    free(NULL);
    return unused;
}

int main(void) { in_threads(2, exercise); }
