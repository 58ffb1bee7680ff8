/* What the ports share. Each is an ordinary pthread program:
 *
 *   NAME generate SCALE            writes its input files, if it has any, to the working directory
 *   NAME THREADS SCALE [verify]    runs, checks its result and prints it
 *
 * SCALE is the size of the input in percent of the default. Inputs come from fixed seeds. `verify`
 * adds the checks that would take a noticeable share of the run; it changes no output. */
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))

enum { MAX_THREADS = 64 };

static int threads;
static long scale;
static bool verifying;

/* Reads the command line. Under `generate`, calls that function, if there is one, and exits. */
static inline void begin(int argc, char **argv, void (*generate)(void)) {
    bool generating = argc == 3 && strcmp(argv[1], "generate") == 0;
    verifying = argc == 4 && strcmp(argv[3], "verify") == 0;
    if (argc == 3 || verifying) threads = atoi(argv[1]), scale = atol(argv[2]);
    if (scale < 1 || (!generating && (threads < 1 || threads > MAX_THREADS))) {
        fprintf(stderr, "usage: %s generate SCALE, or %s THREADS SCALE [verify]\n", argv[0], argv[0]);
        exit(2);
    }
    if (generating && generate) generate();
    if (generating) exit(0);
}

static inline long scaled(long usual) { return (usual * scale + 99) / 100; }

static inline void *allocate(size_t count, size_t size) {
    void *memory = malloc(count * size + !count);
    CHECK(memory);
    return memory;
}

static inline void *zeroed(size_t count, size_t size) {
    void *memory = calloc(count, size);
    CHECK(memory);
    return memory;
}

/* Makes room for one more item in an array of `count`, which doubles at each power of two. */
static inline void *with_room(void *array, size_t count, size_t size) {
    if (count & (count - 1)) return array;
    CHECK((array = realloc(array, (count ? 2 * count : 1) * size)));
    return array;
}

/* SplitMix64's finalizer. */
static inline uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

static inline uint64_t draw(uint64_t *seed) { return mix(*seed += 0x9e3779b97f4a7c15); }

static inline long below(uint64_t *seed, long limit) { return (unsigned __int128)draw(seed) * limit >> 64; }

/* Strictly between 0 and 1. */
static inline double uniform(uint64_t *seed) { return ((draw(seed) >> 12) + 0.5) / (1L << 52); }

/* Below `limit`, small numbers far more often, as with words and links. */
static inline long popular(uint64_t *seed, long limit) { return (long)pow(limit + 1, uniform(seed)) - 1; }

static inline uint64_t fold(uint64_t digest, uint64_t value) { return mix(digest + value + 1); }

static inline uint64_t fold_text(uint64_t digest, const char *text) {
    while (*text) digest = digest * 131 + *text++;
    return mix(digest);
}

/* The start of a thread's even share of `count` items. The next thread's start is its end. */
static inline long share(long count, long thread) { return count * thread / threads; }

/* Runs `work` in `count` new threads, giving each its number, and waits for them. */
static inline void in_threads(int count, void *(*work)(void *)) {
    pthread_t running[count];
    for (intptr_t i = 0; i < count; i++) CHECK(pthread_create(&running[i], NULL, work, (void *)i) == 0);
    for (int i = 0; i < count; i++) CHECK(pthread_join(running[i], NULL) == 0);
}

static inline FILE *create(const char *path) {
    FILE *file = fopen(path, "w");
    CHECK(file);
    return file;
}

static inline void finish(FILE *file) { CHECK(!ferror(file) && fclose(file) == 0); }

/* Private and writable, as Phoenix maps even what it only reads. */
static inline void *map_file(const char *path, long *size) {
    struct stat status;
    int file = open(path, O_RDONLY);
    CHECK(file >= 0 && fstat(file, &status) == 0);
    void *data = mmap(NULL, *size = status.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    CHECK(data != MAP_FAILED && close(file) == 0);
    return data;
}
