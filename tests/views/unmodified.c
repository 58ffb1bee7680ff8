/* A program that knows nothing of views. SHARED is what a thread can do with another's memory. */
#define _GNU_SOURCE
#define nvthreads_errmsg nvthreads_errmsg_unused
#include <pmo.h>
#undef nvthreads_errmsg
#define nvthreads_errmsg() ""
#include "probes.h"

#define SHARED (getenv("PRIVATE") ? 0 : R | W)

static void *use_arguments(void *unused) {
  CHECK(access(getenv("HOME"), F_OK) == 0 && access(program_invocation_name, F_OK) == 0);
  OK(setgid(getgid()));
  return unused;
}

static void *fork_and_look(void *mark) {
  IN_CHILD(0, CHECK(*(char *)mark == (SHARED ? 'S' : 0)));
  return NULL;
}

static void stacks(void) {
  static char given[1 << 18];
  char local = 0;
  pthread_attr_t unguarded, supplied;
  catch_faults();
  OK(pthread_attr_init(&unguarded) || pthread_attr_setguardsize(&unguarded, 0));
  OK(pthread_attr_init(&supplied) || pthread_attr_setstack(&supplied, given + 8, sizeof given - 16));
  struct servant *spy = hire_plain(NULL);
  struct servant *others[] = {hire_plain(NULL), hire_plain(&unguarded), hire_plain(&supplied), ask(spy, hire_child, NULL)};
  ask(spy, use_arguments, NULL);
  CHECK(rights(spy, &local) == SHARED);
  for (int i = 0; i < 4; i++) {
    char *frame = ask(others[i], own_frame, NULL), *mark = ask(others[i], mark_stack, NULL);
    if (i == 0 && !SHARED) ask(spy, fork_and_look, mark);
    CHECK(can(R, frame) == !!SHARED && rights(spy, mark) == SHARED);
    dismiss(others[i]);
  }
  CHECK(rights(spy, ask(spy, allocate, (void *)8)) == (R | W) && try_data(ask(spy, allocate, (void *)8)));
}

static void heaps(void) {
  catch_faults();
  struct servant *owner = hire_plain(NULL), *spy = hire_plain(NULL);
  for (size_t size = 8; size < 1 << 28; size *= 64) {
    char *block = ask(owner, allocate, (void *)size);
    CHECK(rights(owner, block) == (R | W) && rights(spy, block + size - 1) == SHARED);
    CHECK(rights(ask(owner, hire_child, NULL), block) == SHARED && try_data(block) == (void *)(R | W));
    ask(spy, release, block);
    if (!SHARED) CHECK(rights(owner, block) == (R | W));
  }
  CHECK(rights(spy, malloc(8)) == (R | W) && can(R, ask(spy, own_frame, NULL)));
}

static int ends[2];
static void *read_pipe(void *to) { return (void *)read(ends[0], to, 1); }
static void *make_pipe(void *to) { return (void *)(intptr_t)pipe(to); }

static void system_calls(void) {
  char byte = 0;
  int more[2];
  OK(pipe(ends));
  CHECK(write(ends[1], "x", 1) == 1);
  CHECK(ask(hire_plain(NULL), read_pipe, &byte) == (void *)(intptr_t)(SHARED ? 1 : -1));
  CHECK(byte == (SHARED ? 'x' : 0) && ask(hire_plain(NULL), make_pipe, more) == (void *)(intptr_t)(SHARED ? 0 : -1));
}

static void *keep_to_itself(void *unused) {
  char *text;
  CHECK(asprintf(&text, "%p", mark_stack(NULL)) > 0);
  printf("%d\n", text[0]);
  free(text);
  return unused;
}

static void no_sharing(void) {
  for (int round = 0; round < 10; round++) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) OK(pthread_create(threads + i, NULL, keep_to_itself, NULL));
    for (int i = 0; i < 4; i++) OK(pthread_join(threads[i], NULL));
  }
  struct servant *sleeper = hire_plain(NULL);
  OK(pthread_cancel(sleeper->thread) || pthread_join(sleeper->thread, NULL));
  pthread_exit(NULL);
}

CASES(CASE(stacks), CASE(heaps), CASE(system_calls), CASE(no_sharing))
