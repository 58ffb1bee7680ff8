#include "check.h"
#include <libpmemobj.h>

static void visit(void) {
#include "example"
}

int main(void) {
    visit();
    visit();
    CHECK(*(long *)pmemobj_direct(pmemobj_root(pmemobj_open("visits.pool", NULL), 0)) == 2);
}
