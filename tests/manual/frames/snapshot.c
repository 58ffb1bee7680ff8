#include "check.h"
#include <pmo.h>

struct node { long value; pmo_oid next; };

int main(void) {
    pmo_pool *pool = pmo_create("list", 0, 0600, NULL);
    struct node *first = pmo_direct(pmo_root(pool, sizeof *first));
    struct node *second = pmo_direct(first->next = pmo_alloc(pool, sizeof *second));
    second->value = 1;
    CHECK(pmo_psync(pool) == 0);
#include "example"
    second->value = 2;
    CHECK(pmo_psync(pool) == 0 && next->value == 1);
}
