/* A program is a table of cases, and its argument names the one to run. */
#define _GNU_SOURCE
#include <errno.h>
#include <pmo.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition)                                                                     \
  do {                                                                                       \
    if (!(condition)) {                                                                      \
      fprintf(stderr, "%s:%d: %s (errno %d: %s)\n", __FILE__, __LINE__, #condition, errno,   \
              nvthreads_errmsg());                                                           \
      _exit(1);                                                                              \
    }                                                                                        \
  } while (0)
#define OK(call) CHECK((call) == 0)
/* The call fails with this errno, and a message that has these words. */
#define FAILS(call, code, words)                                                             \
  do {                                                                                       \
    errno = 0;                                                                               \
    intptr_t result = (intptr_t)(call);                                                      \
    CHECK((result == 0 || result == -1) && errno == (code) &&                                \
          strstr(nvthreads_errmsg(), words));                                                \
  } while (0)
#define WORD(oid) (*(uint64_t *)pmo_direct(oid))

/* Runs the statements in a child process, which must exit 0 or else die of `signal`. */
#define IN_CHILD(signal, ...)                                                                \
  do {                                                                                       \
    int status;                                                                              \
    pid_t child = fork();                                                                    \
    if (child == 0) {                                                                        \
      __VA_ARGS__;                                                                           \
      _exit(0);                                                                              \
    }                                                                                        \
    CHECK(waitpid(child, &status, 0) == child && (status & ~0x80) == (signal));              \
  } while (0)

static inline pmo_pool *create(const char *name) {
  pmo_pool *pool = pmo_create(name, 0, 0600, NULL);
  CHECK(pool);
  return pool;
}

static inline pmo_pool *open_pool(const char *name, int access) {
  pmo_pool *pool = pmo_attach(name, access, NULL);
  CHECK(pool);
  return pool;
}

static inline void reattach(pmo_pool *pool, const char *name) {
  OK(pmo_detach(pool));
  CHECK(open_pool(name, PMO_WRITE) == pool);
}

/* A detached pool whose root holds `value`. */
static inline pmo_oid stored(const char *name, mode_t mode, uint64_t value) {
  pmo_pool *pool = pmo_create(name, 0, mode, NULL);
  pmo_oid root = pmo_root(pool, 8);
  CHECK(root);
  WORD(root) = value;
  OK(pmo_psync(pool));
  OK(pmo_detach(pool));
  return root;
}

static inline void set(pmo_oid oid, uint64_t value) {
  OK(pmo_tx_add(oid, 8));
  WORD(oid) = value;
}

struct test_case {
  const char *name;
  void (*run)(void);
};
#define CASE(name) {#name, name}
#define CASES(...)                                                                           \
  int main(int argc, char **argv) {                                                          \
    const struct test_case cases[] = {__VA_ARGS__};                                          \
    for (size_t i = 0; argc == 2 && i < sizeof cases / sizeof *cases; i++)                   \
      if (strcmp(cases[i].name, argv[1]) == 0) return cases[i].run(), 0;                     \
    return 2;                                                                                \
  }
