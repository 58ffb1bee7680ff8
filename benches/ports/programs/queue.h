/* The bounded queue between two stages of a pipeline. */

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t filled, emptied;
    int capacity, first, count, producers;
    void *items[];
} Queue;

static inline Queue *new_queue(int capacity, int producers) {
    Queue *queue = zeroed(1, sizeof(Queue) + capacity * sizeof(void *));
    pthread_mutex_init(&queue->lock, NULL);
    pthread_cond_init(&queue->filled, NULL);
    pthread_cond_init(&queue->emptied, NULL);
    queue->capacity = capacity, queue->producers = producers;
    return queue;
}

static inline void put(Queue *queue, void *const *items, int count) {
    pthread_mutex_lock(&queue->lock);
    while (queue->count + count > queue->capacity) pthread_cond_wait(&queue->emptied, &queue->lock);
    for (int i = 0; i < count; i++) queue->items[(queue->first + queue->count++) % queue->capacity] = items[i];
    pthread_cond_signal(&queue->filled);
    pthread_mutex_unlock(&queue->lock);
}

/* Takes up to `most` items. Returns 0 once the queue is empty and every producer has left. */
static inline int take(Queue *queue, void **items, int most) {
    int count = 0;
    pthread_mutex_lock(&queue->lock);
    while (!queue->count && queue->producers) pthread_cond_wait(&queue->filled, &queue->lock);
    for (; count < most && queue->count; queue->count--) {
        items[count++] = queue->items[queue->first];
        queue->first = (queue->first + 1) % queue->capacity;
    }
    pthread_cond_broadcast(&queue->emptied);
    pthread_mutex_unlock(&queue->lock);
    return count;
}

static inline void leave(Queue *queue) {
    pthread_mutex_lock(&queue->lock);
    queue->producers--;
    pthread_cond_broadcast(&queue->filled);
    pthread_mutex_unlock(&queue->lock);
}
