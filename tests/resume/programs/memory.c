/* Maps, moves, discards and protects memory at random, and prints a digest of what it reads. */
#include "steps.h"

enum { AREAS = 8, PAGE = 4096, MOST = 64 };

static struct { unsigned char *bytes; size_t pages; int is_anonymous; } areas[AREAS];
static uint64_t state = 1, digest;

static size_t pick(size_t choices) { return next_random(&state) % choices; }

static uint64_t recurse(int depth) {
    volatile unsigned char frame[PAGE];
    frame[0] = (unsigned char)depth;
    return depth ? recurse(depth - 1) + frame[0] : 0;
}

int main(int count, char **words) {
    int source = open("source", O_RDWR | O_CREAT, 0644);
    for (int i = 0; i < MOST * PAGE / 8; i++)
        CHECK(write(source, &(uint64_t){next_random(&state)}, 8) == 8);
    CHECK(count == 2);
    for (long left = atol(words[1]); left > 0; left--) {
        __typeof__(*areas) *area = &areas[pick(AREAS)];
        size_t pages = 1 + pick(MOST), kind = pick(3), choice = area->bytes ? pick(40) : 0;
        unsigned char *page = choice ? area->bytes + pick(area->pages) * PAGE : NULL;
        if (choice == 0) {
            if (area->bytes)
                munmap(area->bytes, area->pages * PAGE);
            int flags = (int[]){MAP_PRIVATE | MAP_ANONYMOUS, MAP_SHARED | MAP_ANONYMOUS, MAP_PRIVATE}[kind];
            area->bytes = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE, flags, kind == 2 ? source : -1, 0);
            area->pages = pages;
            area->is_anonymous = kind == 0;
        } else if (choice == 1 && area->is_anonymous) {
            area->bytes = mremap(area->bytes, area->pages * PAGE, pages * PAGE, MREMAP_MAYMOVE);
            area->pages = pages;
        } else if (choice < 8) {
            CHECK(madvise(page, PAGE, MADV_DONTNEED) == 0);
        } else if (choice == 8) {
            CHECK(mprotect(area->bytes, area->pages * PAGE, PROT_NONE) == 0);
            usleep(2000);
            CHECK(mprotect(area->bytes, area->pages * PAGE, PROT_READ | PROT_WRITE) == 0);
        } else if (choice == 9) {
            unsigned char *heap = sbrk((intptr_t)pages * PAGE);
            CHECK(heap != (void *)-1);
            digest += ++heap[pages * PAGE - 1] + recurse((int)pick(1000));
        } else if (choice < 25) {
            page[0] += (unsigned char)(1 + pick(255));
        } else {
            for (size_t i = 0; i < area->pages; i++)
                digest = digest * 31 + area->bytes[i * PAGE];
            printf("%016lx\n", digest);
        }
        CHECK(area->bytes != MAP_FAILED);
    }
}
