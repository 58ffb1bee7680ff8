/* Producers and consumers share a bounded queue, with its lock and conditions inside it. */
#include "check.h"

enum { SLOTS = 4, ITEMS = 2000 };
static struct {
    pthread_mutex_t lock;
    pthread_cond_t filled, drained;
    long slots[SLOTS], head, tail, sum;
} *queue;

static void *work(void *index) {
    for (long item = 1; item <= ITEMS; item++) {
        OK(pthread_mutex_lock(&queue->lock));
        if ((intptr_t)index % 2) {
            while (queue->head - queue->tail == SLOTS)
                OK(pthread_cond_wait(&queue->drained, &queue->lock));
            queue->slots[queue->head++ % SLOTS] = item;
            OK(pthread_cond_signal(&queue->filled));
        } else {
            while (queue->head == queue->tail) OK(pthread_cond_wait(&queue->filled, &queue->lock));
            queue->sum += queue->slots[queue->tail++ % SLOTS];
            OK(pthread_cond_broadcast(&queue->drained));
        }
        OK(pthread_mutex_unlock(&queue->lock));
    }
    return NULL;
}

int main(void) {
    queue = persistent(sizeof *queue);
    in_threads(4, work);
    CHECK(queue->sum == ITEMS * (ITEMS + 1));
}
