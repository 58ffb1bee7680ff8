/* Keeps its only pointer in the file `data`, so that freeing is the second run's first use of the heap. */
#include "../behaviour/programs/check.h"

#include <nvthreads.h>

enum { LARGE = 100000 };

int main(void) {
    void **kept = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, open("data", O_RDWR), 0);
    CHECK(kept != MAP_FAILED);
    OK(nvfree(*kept));
    *kept = nvmalloc(LARGE, NULL);
    CHECK(*kept && *kept != nvmalloc(LARGE, NULL));
}
