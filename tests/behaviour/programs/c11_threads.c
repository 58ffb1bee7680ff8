/* The threads, mutexes, conditions and once flags of C11 pass persistent data on. */
#include "check.h"
#include <threads.h>

static struct {
    mtx_t lock;
    cnd_t turned;
    once_flag once;
    long turn, initialized;
} *game;

static void initialize(void) { game->initialized++; }

static int play(void *index) {
    call_once(&game->once, initialize);
    CHECK(game->initialized == 1);
    for (int i = 0; i < 500; i++) {
        CHECK(mtx_lock(&game->lock) == thrd_success);
        while (game->turn % 2 != (intptr_t)index) cnd_wait(&game->turned, &game->lock);
        game->turn++;
        cnd_broadcast(&game->turned);
        CHECK(mtx_unlock(&game->lock) == thrd_success);
    }
    if (index) thrd_exit(-7);
    return -8;
}

int main(void) {
    game = persistent(sizeof *game);
    CHECK(mtx_init(&game->lock, mtx_timed) == thrd_success && cnd_init(&game->turned) == thrd_success);
    thrd_t threads[2];
    for (intptr_t i = 0; i < 2; i++) CHECK(thrd_create(&threads[i], play, (void *)i) == thrd_success);
    for (int i = 0, result; i < 2; i++)
        CHECK(thrd_join(threads[i], &result) == thrd_success && result == i - 8);
    CHECK(game->turn == 1000);
    struct timespec deadline = in_ms(CLOCK_REALTIME, 5);
    CHECK(mtx_timedlock(&game->lock, &deadline) == thrd_success);
    CHECK(mtx_trylock(&game->lock) == thrd_busy);
    CHECK(cnd_timedwait(&game->turned, &game->lock, &deadline) == thrd_timedout);
    mtx_unlock(&game->lock);
}
