/* Sets of keys in an arena: an AVL tree, a red-black tree, a B+ tree and a sorted list.
 * Each `*_put` adds a key that is absent, and each `*_take` removes one that is present. */
struct node {
  struct node *child[2];
  uint64_t key;
  int rank; /* a height, or whether it is red */
  char value[64];
};

enum { FANOUT = 126 };
struct page {
  struct page *next, *first; /* a leaf's sibling; an inner page's lowest child */
  int count;
  struct entry {
    uint64_t key;
    struct page *child;
    char value[16];
  } entries[FANOUT];
} __attribute__((aligned(4096)));

struct arena {
  char *unused, *end;
  struct node *freed;
};

static void *carve(struct arena *arena, size_t size, size_t align) {
  char *start = arena->unused + (-(uintptr_t)arena->unused & (align - 1));
  NEED((arena->unused = start + size) <= arena->end);
  return memset(start, 0, size);
}

static struct node *new_node(struct arena *arena, uint64_t key) {
  struct node *node = arena->freed ? arena->freed : carve(arena, sizeof *node, 8);
  arena->freed = node->child[0];
  *node = (struct node){.key = key, .rank = 1};
  memset(node->value, (char)key, sizeof node->value);
  return node;
}

/* Returns `heir`. */
static struct node *free_node(struct arena *arena, struct node *node, struct node *heir) {
  node->child[0] = arena->freed;
  arena->freed = node;
  return heir;
}

static int rank(const struct node *node) { return node ? node->rank : 0; }

/* Lifts the child on `side`. */
static struct node *rotate(struct node *node, int side) {
  struct node *top = node->child[side];
  node->child[side] = top->child[!side];
  top->child[!side] = node;
  return top;
}

/* Copies the next greater entry into `node`, and returns its key. */
static uint64_t succeed(struct node *node) {
  const struct node *next = node->child[1];
  while (next->child[0]) next = next->child[0];
  memcpy(node->value, next->value, sizeof node->value);
  return node->key = next->key;
}

static struct node *avl_measure(struct node *node) {
  int left = rank(node->child[0]), right = rank(node->child[1]);
  node->rank = 1 + (left > right ? left : right);
  return node;
}

static struct node *avl_rotate(struct node *node, int side) {
  struct node *top = rotate(node, side);
  avl_measure(node);
  return avl_measure(top);
}

static struct node *avl_balance(struct node *node) {
  int lean = rank(node->child[1]) - rank(node->child[0]), side = lean > 0;
  if (abs(lean) < 2) return avl_measure(node);
  struct node *heavy = node->child[side];
  if (rank(heavy->child[!side]) > rank(heavy->child[side]))
    node->child[side] = avl_rotate(heavy, !side);
  return avl_rotate(node, side);
}

static struct node *avl_put(struct arena *arena, struct node *node, uint64_t key) {
  if (!node) return new_node(arena, key);
  node->child[key > node->key] = avl_put(arena, node->child[key > node->key], key);
  return avl_balance(node);
}

static struct node *avl_take(struct arena *arena, struct node *node, uint64_t key) {
  if (key == node->key) {
    if (!node->child[0] || !node->child[1])
      return free_node(arena, node, node->child[!node->child[0]]);
    key = succeed(node);
  }
  node->child[key >= node->key] = avl_take(arena, node->child[key >= node->key], key);
  return avl_balance(node);
}

/* The red-black tree leans left. */
static struct node *rb_rotate(struct node *node, int side) {
  struct node *top = rotate(node, side);
  top->rank = node->rank;
  node->rank = 1;
  return top;
}

static void rb_flip(struct node *node) {
  node->rank ^= 1, node->child[0]->rank ^= 1, node->child[1]->rank ^= 1;
}

static struct node *rb_mend(struct node *node) {
  if (rank(node->child[1]) && !rank(node->child[0])) node = rb_rotate(node, 1);
  if (rank(node->child[0]) && rank(node->child[0]->child[0])) node = rb_rotate(node, 0);
  if (rank(node->child[0]) && rank(node->child[1])) rb_flip(node);
  return node;
}

static struct node *rb_put(struct arena *arena, struct node *node, uint64_t key) {
  if (!node) return new_node(arena, key);
  node->child[key > node->key] = rb_put(arena, node->child[key > node->key], key);
  return rb_mend(node);
}

/* Makes sure of a red node on the way down `side`. */
static struct node *rb_redden(struct node *node, int side) {
  if (rank(node->child[side]) || rank(node->child[side]->child[0])) return node;
  rb_flip(node);
  if (!rank(node->child[!side]->child[0])) return node;
  if (side == 0) node->child[1] = rb_rotate(node->child[1], 0);
  rb_flip(node = rb_rotate(node, !side));
  return node;
}

static struct node *rb_take(struct arena *arena, struct node *node, uint64_t key) {
  int side = key >= node->key;
  if (side && rank(node->child[0])) node = rb_rotate(node, 0);
  if (key == node->key && !node->child[1]) return free_node(arena, node, NULL);
  node = rb_redden(node, side);
  if (key == node->key) key = succeed(node);
  node->child[side] = rb_take(arena, node->child[side], key);
  return rb_mend(node);
}

static struct node *list_put(struct arena *arena, struct node *head, uint64_t key) {
  struct node **link = &head, *node = new_node(arena, key);
  while (*link && (*link)->key < key) link = &(*link)->child[1];
  node->child[1] = *link;
  *link = node;
  return head;
}

static struct node *list_take(struct arena *arena, struct node *head, uint64_t key) {
  struct node **link = &head;
  while ((*link)->key != key) link = &(*link)->child[1];
  *link = free_node(arena, *link, (*link)->child[1]);
  return head;
}

/* How many of the page's keys are at most `key`. */
static int place_in(const struct page *page, uint64_t key) {
  int low = 0, high = page->count;
  while (low < high) {
    int middle = (low + high) / 2;
    if (page->entries[middle].key <= key) low = middle + 1;
    else high = middle;
  }
  return low;
}

static struct page *below(const struct page *page, int place) {
  return place ? page->entries[place - 1].child : page->first;
}

/* If the page splits, returns the entry for its upper half. */
static struct entry b_add(struct arena *arena, struct page *page, uint64_t key) {
  int place = place_in(page, key);
  struct entry entry = {.key = key}, *at = page->entries + place;
  if (page->first && !(entry = b_add(arena, below(page, place), key)).child) return entry;
  memmove(at + 1, at, (page->count++ - place) * sizeof *at);
  *at = entry;
  if (page->count < FANOUT) return (struct entry){0};
  struct page *upper = carve(arena, sizeof *upper, sizeof *upper);
  struct entry *middle = page->entries + (page->count = FANOUT / 2);
  int inner = page->first != NULL;
  memcpy(upper->entries, middle + inner, (upper->count = FANOUT / 2 - inner) * sizeof *middle);
  upper->first = middle->child, upper->next = page->next, page->next = upper;
  return (struct entry){.key = middle->key, .child = upper};
}

static struct page *b_put(struct arena *arena, struct page *root, uint64_t key) {
  if (!root) root = carve(arena, sizeof *root, sizeof *root);
  struct entry split = b_add(arena, root, key);
  if (!split.child) return root;
  struct page *top = carve(arena, sizeof *top, sizeof *top);
  top->first = root, top->entries[top->count++] = split;
  return top;
}

/* Leaves are not merged. */
static void b_take(struct page *page, uint64_t key) {
  while (page->first) page = below(page, place_in(page, key));
  int place = place_in(page, key);
  NEED(place && page->entries[place - 1].key == key);
  struct entry *at = page->entries + place;
  memmove(at - 1, at, (page->count-- - place) * sizeof *at);
}
