/* Two threads that each work on memory of their own. Usage: work matrix|tree */
#include <smv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 2, SIDE = 256, PRODUCTS = 300, KEYS = 20000, TREES = 250 };

static void *matrix(void *unused) {
  double(*a)[SIDE] = malloc(sizeof(double[SIDE][SIDE])), (*b)[SIDE] = calloc(SIDE, sizeof *b);
  for (int i = 0; i < SIDE; i++)
    for (int j = 0; j < SIDE; j++) a[i][j] = (i * 31 + j * 17) % 13;
  for (int round = 0; round < PRODUCTS; round++)
    for (int i = 0; i < SIDE; i++)
      for (int k = 0; k < SIDE; k++)
        for (int j = 0; j < SIDE; j++) b[i][j] += a[i][k] * a[k][j];
  return (void)unused, (void *)(long)b[SIDE / 2][SIDE / 3];
}

struct node {
  struct node *child[2];
  int key;
};

static long fell(struct node *node) {
  if (!node) return 0;
  long sum = node->key % 7 + fell(node->child[0]) + fell(node->child[1]);
  return free(node), sum;
}

/* A malloc and a free for each key. */
static void *tree(void *unused) {
  unsigned state = 1;
  long sum = 0;
  for (int round = 0; round < TREES; round++) {
    struct node *root = NULL;
    for (int i = 0; i < KEYS; i++) {
      struct node **place = &root;
      int key = rand_r(&state);
      while (*place) place = &(*place)->child[key > (*place)->key];
      *(*place = malloc(sizeof **place)) = (struct node){.key = key};
    }
    sum += fell(root);
  }
  return (void)unused, (void *)sum;
}

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  void *(*work)(void *) = strcmp(argv[1], "tree") == 0 ? tree : matrix, *result;
  pthread_t threads[THREADS];
#ifdef VIEWS
  if (smv_main_init(true) != 0) return 1;
  for (int i = 0; i < THREADS; i++) {
    int view = smv_create();
    if (smv_private_stacks(view) || smv_private_heaps(view)) return 1;
    if (smvthread_create(view, threads + i, work, NULL)) return 1;
  }
#else
  for (int i = 0; i < THREADS; i++)
    if (pthread_create(threads + i, NULL, work, NULL)) return 1;
#endif
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], &result), printf("%ld\n", (long)result);
}
