#include "check.h"
#include <pmo.h>
#include <setjmp.h>

static sigjmp_buf faulted;
static void jump(int signal) { siglongjmp(faulted, signal); }

static void example(void) {
#include "example"
}

int main(void) {
    pmo_pool *made = pmo_create("ledger", 0, 0600, NULL);
    CHECK(pmo_detach(made) == 0);
    signal(SIGSEGV, jump);
    if (!sigsetjmp(faulted, 1)) {
        example();
        CHECK(!"the last store faults");
    }
    /* A handle names its pool in any attach. */
    CHECK(pmo_detach(made) == 0);
    CHECK(*(long *)pmo_direct(pmo_root(pmo_attach("ledger", PMO_READ, NULL), 0)) == 10);
}
