/* Private stacks and heaps by smv.h, and allow_global. */
#include "views.h"

static void *own_variable(void *unused) {
  static __thread char variable;
  return (void)unused, &variable;
}

static void stacks_of_a_view(void) {
  begin(true);
  int view = smv_create();
  OK(smv_private_stacks(view));
  struct servant *one = hire(view), *two = hire(view), *plain = hire_plain(NULL);
  char *frame = ask(one, own_frame, NULL), *mark = ask(one, mark_stack, NULL);
  CHECK(!try_data(frame) && !rights(two, frame) && !rights(plain, mark) && can(R, ask(plain, own_frame, NULL)));
  CHECK(!try_data(ask(ask(one, hire_child, NULL), own_frame, NULL)));
  CHECK(try_data(ask(one, own_variable, NULL)) == (void *)(R | W));
  dismiss(one);
  CHECK(*mark == 0);
}

static void heaps_of_a_view(void) {
  begin(true);
  int view = smv_create();
  OK(smv_private_heaps(view));
  struct servant *one = hire(view), *two = hire(view);
  char *block = ask(one, allocate, (void *)8);
  int domain = memdom_of(block);
  CHECK(rights(one, block) == (R | W) && rights(two, block) == 0 && memdom_priv_grant(domain, view, R) == R);
  CHECK(rights(two, block) == R);
  dismiss(one);
  CHECK(*block == (char)RETURN);
  free(block);
  FAILS(memdom_alloc(domain, 8), EINVAL, "no domain");
}

static char initialized[100] = "data", zeroed[3 * PAGE];

static void *use_libc(void *unused) {
  char *text = strdup(getenv("HOME"));
  CHECK(text && memdom_of(text) == -1 && fprintf(stdout, "%s\n", program_invocation_short_name) > 0);
  CHECK(system("exit 3") == 3 << 8);
  IN_CHILD(0, CHECK(*(volatile char *)initialized == 0 && fputs("", stdout) >= 0));
  return unused;
}

static void *end_thread(void *unused) { pthread_exit(unused); }
static void *end_program(void *unused) { (void)unused, exit(0); }

static void globals(int allowed) {
  char local = 0;
  begin(allowed);
  int view = smv_create();
  struct servant *servant = hire(view), *plain = hire_plain(NULL);
  void *places[] = {initialized + 1, zeroed + PAGE, &local, malloc(8)};
  for (int i = 0; i < 4; i++)
    CHECK(rights(servant, places[i]) == allowed * (R | W) && rights(plain, places[i]) == allowed * (R | W));
  if (allowed) return;
  ask(servant, use_libc, NULL);
  OK(pthread_join(smvthread_start(view, end_thread, NULL), NULL));
  CHECK(memdom_priv_grant(0, view, R) == R);
  for (int i = 0; i < 4; i++) CHECK(rights(servant, places[i]) == R && memdom_of(places[i]) == 0);
  FAILS(memdom_kill(0), EBUSY, "cannot be killed");
  ask(plain, end_program, NULL);
}

static void globals_open(void) { globals(true); }
static void globals_closed(void) { globals(false); }

CASES(CASE(stacks_of_a_view), CASE(heaps_of_a_view), CASE(globals_open), CASE(globals_closed))
