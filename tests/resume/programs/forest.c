/* Grows random trees of processes from a seed, and prints a digest of each: forest SEED ROUNDS.
 *
 * A process starts some children, each in a random way and behind a random channel. Each child
 * grows a tree of its own, and sends a stream of words made from that tree's digest. The digests
 * do not depend on timing, so a byte, a status or an id that a resume loses changes one. */
#include "steps.h"
#include <arpa/inet.h>
#include <spawn.h>
#include <sys/wait.h>

enum channel { PIPE, STREAM, PACKETS, TCP, MEMORY, FILE_, CHANNELS };
enum start { FORK, EXEC, SPAWN, ORPHAN, STARTS };
enum { DEPTH = 3, WIDTH = 3, MOST_WORDS = 20000, OUT = 100 };

struct child {
    enum channel channel;
    enum start start;
    uint64_t seed, *memory;
    pid_t id;
    int fd;
};

static uint64_t grow(uint64_t seed, int depth);

static void mix(uint64_t *digest, uint64_t word) { *digest = (*digest ^ word) * 0x100000001b3u + 1; }

static int words_of(uint64_t seed) { return 1 + seed % (seed % 3 ? 50 : MOST_WORDS); }

/* The life of a child. It writes to `memory`, or else to the descriptor OUT. */
static _Noreturn void live(uint64_t seed, int depth, uint64_t *memory) {
    if (seed % 5 < 2)
        CHECK((seed % 5 ? setpgid(0, 0) : setsid()) >= 0);
    pid_t id = getpid(), group = getpgrp();
    static uint64_t words[MOST_WORDS];
    int out = memory ? -1 : dup(OUT), count = words_of(seed);
    uint64_t state = grow(seed, depth);
    for (int i = 0; i < count; i++)
        (memory ? memory : words)[i] = next_random(&state);
    for (int i = 0, piece; !memory && i < count; i += piece) {
        piece = count - i < 500 ? count - i : 500;
        CHECK(write(out, words + i, piece * 8) == piece * 8);
    }
    CHECK(getpid() == id && (seed % 5 >= 2 || getpgrp() == group));
    if (seed % 7 == 0)
        kill(id, SIGTERM);
    _exit(seed % 64);
}

static void open_channel(struct child *child, int ends[2]) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    if (child->channel == TCP) {
        int listener = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
        CHECK(getsockname(listener, (void *)&address, &(socklen_t){sizeof address}) == 0);
        CHECK(connect(ends[1] = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address) == 0);
        CHECK((ends[0] = accept(listener, NULL, NULL)) >= 0 && close(listener) == 0);
    } else if (child->channel == FILE_) {
        CHECK((ends[1] = dup(ends[0] = memfd_create("words", 0))) >= 0);
    } else if (child->channel == STREAM || child->channel == PACKETS) {
        CHECK(socketpair(AF_UNIX, child->channel == STREAM ? SOCK_STREAM : SOCK_SEQPACKET, 0, ends) == 0);
    } else {
        CHECK(pipe(ends) == 0);
    }
    if (child->channel == MEMORY)
        child->memory = mmap(NULL, MOST_WORDS * 8, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

static struct child start(uint64_t *state, int depth) {
    struct child child = {.seed = next_random(state), .channel = next_random(state) % CHANNELS};
    child.start = next_random(state) % STARTS;
    if (child.channel == MEMORY || (child.channel == FILE_ && child.start == ORPHAN))
        child.start = FORK;
    char seed[24], level[12], *words[] = {"forest", seed, "child", level, NULL};
    int ends[2];
    snprintf(seed, sizeof seed, "%lu", child.seed), snprintf(level, sizeof level, "%d", depth);
    open_channel(&child, ends);
    CHECK(dup2(ends[1], OUT) == OUT && close(ends[1]) == 0);
    if (child.start == SPAWN) {
        CHECK(posix_spawn(&child.id, "/proc/self/exe", NULL, NULL, words, environ) == 0);
    } else if ((child.id = fork()) == 0) {
        if (child.start == EXEC)
            CHECK(execv("/proc/self/exe", words) == 0);
        if (child.start == ORPHAN && fork() > 0)
            _exit(0);
        live(child.seed, depth, child.memory);
    }
    CHECK(child.id > 0 && close(OUT) == 0);
    child.fd = ends[0];
    return child;
}

static void await_end(const struct child *child, uint64_t *digest) {
    int status;
    CHECK(waitpid(child->id, &status, 0) == child->id && status != 70 << 8);
    mix(digest, status);
}

static void collect(const struct child *child, uint64_t *digest) {
    static uint64_t words[MOST_WORDS];
    int len = words_of(child->seed) * 8, is_stored = child->channel >= MEMORY;
    if (is_stored)
        await_end(child, digest);
    if (child->channel == FILE_)
        CHECK(lseek(child->fd, -len, SEEK_CUR) == 0);
    for (int have = 0, got; !child->memory && have < len; have += got)
        CHECK((got = read(child->fd, (char *)words + have, len - have)) > 0);
    for (int i = 0; i < len / 8; i++)
        mix(digest, (child->memory ? child->memory : words)[i]);
    CHECK(read(child->fd, words, 1) == 0 && close(child->fd) == 0);
    if (child->memory)
        CHECK(munmap(child->memory, MOST_WORDS * 8) == 0);
    if (!is_stored)
        await_end(child, digest);
}

static uint64_t grow(uint64_t seed, int depth) {
    struct child children[WIDTH];
    uint64_t state = seed, digest = seed, *own = malloc(1 << 16);
    int count = depth < DEPTH ? next_random(&state) % (WIDTH + 1) : 0;
    for (int i = 0; i < count; i++) {
        children[i] = start(&state, depth + 1);
        own[i * 1024] = next_random(&state);
    }
    usleep(next_random(&state) % 10000);
    for (int i = 0; i < count; i++)
        collect(&children[i], &digest), mix(&digest, own[i * 1024]);
    free(own);
    return digest;
}

int main(int count, char **words) {
    CHECK(count >= 3);
    uint64_t seed = strtoull(words[1], NULL, 10);
    if (count == 4)
        live(seed, atoi(words[3]), NULL);
    for (long round = 0; takes(round, atol(words[2])); round++) {
        printf("%016lx\n", grow(next_random(&seed), 0));
        fflush(stdout);
    }
}
