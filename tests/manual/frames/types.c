#include "check.h"
#include <pmo.h>

int main(void) {
    pmo_pool *pool = pmo_create("tree", 0, 0600, NULL);
#include "example"
    CHECK(type && pmo_guard(nodes, 10 * sizeof(struct node), PMO_WRITE) && !*nvthreads_errmsg());
}
