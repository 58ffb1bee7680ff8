/* A block in a domain, which most cases start from. */
#include "views.h"

static int domain, view;
static unsigned char *secret;

static void with_secret(void) {
  begin(true);
  domain = new_domain();
  secret = block_in(domain, 100);
}
