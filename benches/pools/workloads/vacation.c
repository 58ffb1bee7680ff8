/* STAMP's vacation: red-black trees of cars, flights, rooms and customers, who have lists of
 * reservations. Of ten transactions, eight look at four random offers and reserve the dearest of each
 * kind, one cancels all that a customer has, and one changes four offers. A record that is emptied
 * stays in its tree. */
#include "workload.h"

enum { KINDS = 3, RECORDS = 1 << 14, QUERIES = 4 };

TOID_DECLARE(struct node, 1);
TOID_DECLARE(struct reservation, 2);
struct reservation {
  TOID(struct reservation) next;
  uint32_t kind, id, price;
};
struct node {
  struct { TOID(struct node) child[2]; int is_red; } tree;
  uint32_t id, price, used, total;
  TOID(struct reservation) reservations;
};

/* The offers of each kind, and then the customers. */
static TOID(struct node) *tables(void) {
  static TOID(struct node) *root;
  return root ? root : (root = pmemobj_direct(pmemobj_root(pop, (KINDS + 1) * sizeof *root)));
}

static struct node *find(int table, uint32_t id) {
  struct node *it = D_RW(tables()[table]);
  while (it && it->id != id) it = D_RW(it->tree.child[id > it->id]);
  return it;
}

static int is_red(TOID(struct node) node) { return !TOID_IS_NULL(node) && D_RO(node)->tree.is_red; }

static void paint(TOID(struct node) node, int red) {
  if (is_red(node) != red) TX_SET(node, tree.is_red, red);
}

/* Lifts the child on `side` into the place of its parent. */
static void rotate(TOID(struct node) *link, int side) {
  TOID(struct node) parent = *link, child = D_RO(parent)->tree.child[side];
  TX_SET(parent, tree.child[side], D_RO(child)->tree.child[!side]);
  TX_SET(child, tree.child[!side], parent);
  TX_ADD_DIRECT(link);
  *link = child;
}

static void insert(TOID(struct node) *link, uint32_t id) {
  if (TOID_IS_NULL(*link)) {
    TX_ADD_DIRECT(link);
    *link = TX_ZNEW(struct node);
    *D_RW(*link) = (struct node){.tree.is_red = 1, .id = id};
    return;
  }
  TOID(struct node) *children = D_RW(*link)->tree.child;
  int side = id > D_RO(*link)->id;
  insert(&children[side], id);
  const TOID(struct node) *lower = D_RO(children[side])->tree.child;
  if (!is_red(children[side]) || !(is_red(lower[0]) || is_red(lower[1]))) return;
  paint(*link, 1);
  if (is_red(children[!side])) return paint(children[0], 0), paint(children[1], 0);
  if (is_red(lower[!side])) rotate(&children[side], !side);
  rotate(link, side);
  paint(*link, 0);
}

static struct node *find_or_insert(int table, uint32_t id) {
  struct node *found = find(table, id);
  if (found) return found;
  insert(&tables()[table], id);
  paint(tables()[table], 0);
  return find(table, id);
}

static void reserve(void) {
  struct node *best[KINDS] = {NULL};
  for (int i = 0; i < QUERIES; i++) {
    int kind = below(KINDS);
    struct node *offer = find(kind, below(RECORDS));
    if (offer && offer->used < offer->total && (!best[kind] || offer->price > best[kind]->price)) best[kind] = offer;
  }
  struct node *customer = find_or_insert(KINDS, below(RECORDS));
  for (int kind = 0; kind < KINDS; kind++) {
    if (!best[kind]) continue;
    TOID(struct reservation) made = TX_NEW(struct reservation);
    *D_RW(made) = (struct reservation){customer->reservations, kind, best[kind]->id, best[kind]->price};
    TX_SET_DIRECT(customer, reservations, made);
    TX_SET_DIRECT(best[kind], used, best[kind]->used + 1);
  }
}

static void cancel(void) {
  struct node *customer = find(KINDS, below(RECORDS));
  for (TOID(struct reservation) first; customer && !TOID_IS_NULL(first = customer->reservations);) {
    struct node *offer = find(D_RO(first)->kind, D_RO(first)->id);
    TX_SET_DIRECT(offer, used, offer->used - 1);
    TX_SET_DIRECT(customer, reservations, D_RO(first)->next);
    TX_FREE(first);
  }
}

static void change_offers(void) {
  for (int i = 0; i < QUERIES; i++) {
    int kind = below(KINDS);
    struct node *offer = find_or_insert(kind, below(RECORDS));
    pmemobj_tx_add_range_direct(&offer->price, 3 * sizeof offer->price);
    if (offer->total >= offer->used + 100 && below(2)) offer->total -= 100;
    else offer->total += 100, offer->price = 50 + 10 * below(5);
  }
}

static void operate(void) {
  uint64_t choice = below(10);
  (choice == 0 ? cancel : choice == 1 ? change_offers : reserve)();
}

static void fill(void) {
  tables();
  for (int i = 0; i < 3 * RECORDS; i++) transact(change_offers);
  for (int i = 0; i < RECORDS; i++) transact(reserve);
}

static uint64_t sum(TOID(struct node) node) {
  const struct node *it = D_RO(node);
  return it ? sum(it->tree.child[0]) * 31 + sum(it->tree.child[1]) * 17 + it->id * it->used + it->price : 1;
}

static uint64_t digest(void) { return sum(tables()[0]) + sum(tables()[1]) + sum(tables()[2]) + sum(tables()[KINDS]); }
