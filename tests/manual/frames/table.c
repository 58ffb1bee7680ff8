#include "check.h"
#include <petamem.h>

int main(void) {
#include "example"
    CHECK(petamem_main_init() == main_space && petamem_switch_ams(main_space, one) == 0 && num[0] == 1);
    CHECK(petamem_switch_ams(one, two) == 0 && num[0] == 2);
}
