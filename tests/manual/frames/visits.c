#include "check.h"
#include <pmo.h>

static void visit(void) {
#include "example"
}

int main(void) {
    visit();
    visit();
    CHECK(*(long *)pmo_direct(pmo_root(pmo_attach("visits", PMO_READ, NULL), 0)) == 4);
}
