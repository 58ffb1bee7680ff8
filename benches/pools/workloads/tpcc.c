/* TPC-C's new-order, for one warehouse: it takes the district's next order number, and for each of 5
 * to 15 items updates the stock and adds an order line. One order in a hundred names an unknown item,
 * and is rolled back. Tables with dense keys are arrays, and a district's orders are a list. */
#include "workload.h"

enum { DISTRICTS = 10, CUSTOMERS = 3000, ITEMS = 100000 };

TOID_DECLARE(struct order, 1);
struct line {
  uint32_t item, quantity;
  uint64_t amount;
  char info[24];
};
struct order {
  TOID(struct order) earlier;
  uint64_t number, customer, total, count;
  struct line lines[];
};
struct stock {
  struct { uint32_t quantity, year_to_date, orders; } level;
  char info[DISTRICTS][24], data[50];
};
struct warehouse {
  uint32_t tax, prices[ITEMS];
  struct district {
    struct { uint64_t next; TOID(struct order) latest; } orders;
    uint32_t tax, discounts[CUSTOMERS];
  } districts[DISTRICTS];
  struct stock stock[ITEMS];
};

static struct warehouse *warehouse(void) {
  static struct warehouse *root;
  return root ? root : (root = pmemobj_direct(pmemobj_root(pop, sizeof *root)));
}

/* The specification's non-uniform choice. */
static uint64_t skewed(uint64_t mask, uint64_t bound) {
  uint64_t low = below(mask + 1);
  return (low | below(bound)) % bound;
}

static void operate(void) {
  struct warehouse *all = warehouse();
  uint64_t number = below(DISTRICTS), customer = skewed(1023, CUSTOMERS), count = 5 + below(11), total = 0;
  struct district *district = &all->districts[number];
  TOID(struct order) oid = TX_ALLOC(struct order, sizeof(struct order) + count * sizeof(struct line));
  struct order *order = D_RW(oid);
  *order = (struct order){district->orders.latest, district->orders.next, customer, 0, count};
  TX_ADD_FIELD_DIRECT(district, orders);
  district->orders.next++;
  district->orders.latest = oid;
  for (struct line *line = order->lines; line < order->lines + count; line++) {
    if (line == order->lines + count - 1 && below(100) == 0) pmemobj_tx_abort(0);
    line->item = skewed(8191, ITEMS);
    line->quantity = 1 + below(10);
    total += line->amount = line->quantity * all->prices[line->item];
    struct stock *stock = &all->stock[line->item];
    memcpy(line->info, stock->info[number], sizeof line->info);
    TX_ADD_FIELD_DIRECT(stock, level);
    stock->level.quantity += (stock->level.quantity < line->quantity + 10 ? 91 : 0) - line->quantity;
    stock->level.year_to_date += line->quantity;
    stock->level.orders++;
  }
  order->total = total * (10000 - district->discounts[customer]) * (10000 + all->tax + district->tax);
}

static void fill(void) {
  struct warehouse *all = warehouse();
  all->tax = below(2001);
  for (int i = 0; i < DISTRICTS; i++) all->districts[i].tax = below(2001);
  for (int i = 0; i < DISTRICTS * CUSTOMERS; i++) all->districts[i / CUSTOMERS].discounts[i % CUSTOMERS] = below(5001);
  for (int i = 0; i < ITEMS; i++) {
    memset(&all->stock[i], 'a' + i % 26, sizeof *all->stock);
    all->prices[i] = 100 + below(9901);
    all->stock[i].level.quantity = 10 + below(91);
  }
  pmemobj_persist(pop, all, sizeof *all);
}

static uint64_t digest(void) {
  uint64_t sum = 0;
  for (int i = 0; i < ITEMS; i++) sum = sum * 31 + warehouse()->stock[i].level.quantity;
  for (int i = 0; i < DISTRICTS; i++)
    for (const struct order *it = D_RO(warehouse()->districts[i].orders.latest); it; it = D_RO(it->earlier))
      sum = sum * 31 + it->number + it->total;
  return sum;
}
