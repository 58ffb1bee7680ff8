#include "check.h"
#include <pmo.h>

static int served;
static void serve_some_requests(void) { served++; }

int main(void) {
    pmo_pool *pool = pmo_create("sparse", 0, 0600, NULL);
    size_t start = 0;
    pmo_oid root = pmo_root(pool, 2000 * sizeof root), *objects = pmo_direct(root);
    pmo_set_type(root, pmo_register_type(pool, sizeof root, &start, 1));
    pmo_type plain = pmo_register_type(pool, 0, NULL, 0);
    for (int i = 0; i < 2000; i++) objects[i] = pmo_alloc_typed(pool, plain, 1000);
    for (int i = 0; i < 2000; i += 2) pmo_free(objects[i]), objects[i] = 0;
#include "example"
    CHECK(pass.finished && pass.moved_objects > 0 && served > 0);
}
