/* A program that loads the library late is refused what would be incomplete. */
#include <dlfcn.h>
#include <errno.h>

int main(int argc, char **argv) {
  void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : 0;
  if (!library) return 1;
  int (*init)(int) = dlsym(library, "smv_main_init"), (*stacks)(int) = dlsym(library, "smv_private_stacks");
  int (*heaps)(int) = dlsym(library, "smv_private_heaps");
  if (init(0) != -1 || errno != ENOTSUP || init(1) != 0) return 2;
  return stacks(0) == -1 && errno == ENOTSUP && heaps(0) == -1 && errno == ENOTSUP ? 0 : 3;
}
