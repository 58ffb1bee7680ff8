/* Two threads fill a list with random numbers, unless it is full. The program reports their sum on
 * stderr, waits for the file "go", and prints the sum. With ROOTED, a named object holds the list. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>
#ifdef ROOTED
#include <nvthreads.h>
#endif

struct node { struct node *next; unsigned number; };
struct list { pthread_mutex_t lock; struct node *first; };

static void *draw(void *argument) {
    struct list *list = argument;
    for (int i = 0; i < 10; i++) {
        pthread_mutex_lock(&list->lock);
        struct node *node = malloc(sizeof *node);
        unsigned number;
        if (!node || getrandom(&number, sizeof number, 0) != sizeof number) abort();
        *node = (struct node){list->first, number};
        list->first = node;
        pthread_mutex_unlock(&list->lock);
    }
    return NULL;
}

static unsigned long sum(const struct node *node) { return node ? node->number + sum(node->next) : 0; }

int main(void) {
#ifdef ROOTED
    struct list *list = nvmalloc(sizeof *list, "list");
#else
    struct list *list = calloc(1, sizeof *list);
#endif
    if (!list) return 1;
    if (!list->first) {
        pthread_t other;
        if (pthread_create(&other, NULL, draw, list)) return 1;
        draw(list);
        pthread_join(other, NULL);
        fprintf(stderr, "drew %lu\n", sum(list->first));
    }
    for (int naps = 0; access("go", F_OK) != 0; naps++) {
        if (naps > 20000) return 1;
        usleep(10000);
    }
    printf("%lu\n", sum(list->first));
    return 0;
}
