/* Uses the installed headers and library, as C99 and as C++. */
#include <nvrecovery.h>

int main(void) { return printf("[%s]\n", nvthreads_errmsg()) < 0; }
