/* A program brings its own malloc, which libc then uses too. */
#include "check.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Alignas(16) char arena[64 << 20];
static size_t used;

void *malloc(size_t size) {
    pthread_mutex_lock(&lock);
    size_t *block = (size_t *)(arena + used);
    used += (size + 31) / 16 * 16;
    CHECK(used <= sizeof arena);
    pthread_mutex_unlock(&lock);
    block[1] = size;
    return block + 2;
}

void *calloc(size_t count, size_t size) { return malloc(count * size); }

void *realloc(void *old, size_t size) {
    size_t had = old ? ((size_t *)old)[-1] : 0;
    void *block = malloc(size);
    return had ? memcpy(block, old, had < size ? had : size) : block;
}

void free(void *block) { (void)block; }

static void *copy(void *text) { return strdup(text); }

int main(void) {
    struct committer committer;
    start_committer(&committer);
    char *text = join(start(copy, "copied"));
    CHECK(text >= arena && text < arena + sizeof arena && strcmp(text, "copied") == 0);
    stop_committer(&committer);
}
