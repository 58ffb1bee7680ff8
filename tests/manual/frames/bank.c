#include "check.h"

struct bank { pthread_mutex_t lock; long from, to; };

int main(void) {
#include "example"
    CHECK(nvfind("bank", NULL) == bank && bank->from == -10 && bank->to == 10);
}
