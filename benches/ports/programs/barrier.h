/* PARSEC's programs bring a barrier of their own, made of a mutex and a condition variable. Threads
 * gather and then disperse, and in both halves they spin for a while before they sleep. */

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t turned;
    int present;
    volatile bool is_dispersing;
} Barrier;

#define NEW_BARRIER {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0, false}

enum { SPINS = 35000 };

/* With the lock held. */
static inline void await_half(Barrier *barrier, bool dispersing) {
    if (barrier->is_dispersing == dispersing) return;
    pthread_mutex_unlock(&barrier->lock);
    for (volatile int spins = 0; barrier->is_dispersing != dispersing && spins < SPINS; spins++) {}
    while (pthread_mutex_trylock(&barrier->lock) != 0) {}
    while (barrier->is_dispersing != dispersing) pthread_cond_wait(&barrier->turned, &barrier->lock);
}

static inline void turn(Barrier *barrier) {
    barrier->is_dispersing = !barrier->is_dispersing;
    pthread_cond_broadcast(&barrier->turned);
}

static inline void meet(Barrier *barrier) {
    pthread_mutex_lock(&barrier->lock);
    await_half(barrier, false);
    if (++barrier->present == threads) turn(barrier);
    await_half(barrier, true);
    if (--barrier->present == 0) turn(barrier);
    pthread_mutex_unlock(&barrier->lock);
}
