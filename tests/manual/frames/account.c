#include "check.h"
#include <pmo.h>

int main(void) {
    pmo_pool *pool = pmo_create("accounts", 0, 0600, NULL);
#include "example"
    CHECK(!failed && account->balance == 10);
}
