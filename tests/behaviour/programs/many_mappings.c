/* A program has thousands of mappings before the library starts, as one with many libraries does. */
#include "check.h"

enum { PAGES = 4000 };
static char *pages;

static void map_early(void) {
    pages = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < PAGES; i += 2) OK(mprotect(pages + i * PAGE, PAGE, PROT_READ));
}

__attribute__((section(".preinit_array"), used)) static void (*early)(void) = map_early;

static void *fill(void *unused) {
    for (int i = 1; i < PAGES; i += 2) pages[i * PAGE] = 1;
    return unused;
}

int main(void) {
    in_threads(1, fill);
    for (int i = 0; i < PAGES; i++) CHECK(pages[i * PAGE] == i % 2);
}
