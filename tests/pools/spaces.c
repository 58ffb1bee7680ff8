/* Spaces. Each IN_CHILD is one run of this program. */
#include "cases.h"
#include "reach.h"

#include <fcntl.h>
#include <petamem_short.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define TIB ((size_t)1 << 40)
#define MIB ((size_t)1 << 20)
#define CRASH() raise(SIGKILL)

static void go(int space) { OK(petamem_switch_ams(petamem_get_id(), space)); }

static long *variable(const char *name, size_t size) {
  long *data = petamem_malloc(name, petamem_get_id(), size);
  CHECK(data);
  return data;
}

static int begin_in_new_space(void) {
  int space = petamem_main_init() > 0 ? petamem_create() : -1;
  go(space);
  return space;
}

/* The program's nth space, after recovery. */
static int nth(int index) {
  int *spaces;
  CHECK(petamem_recover(&spaces) > index);
  int space = spaces[index];
  free(spaces);
  return space;
}

/* Figure 4.3 of the paper. */
static void one_pointer_two_values(void) {
  int ids[3] = {petamem_main_init(), petamem_create(), petamem_create()};
  OK(petamem_switch_ams(ids[0], ids[1]));
  int *num = petamem_malloc("table", ids[1], TIB);
  num[0] = num[TIB / 4 - 1] = 1;
  OK(petamem_switch_ams(ids[1], ids[2]));
  CHECK(petamem_malloc("table", ids[2], TIB) == num && num[0] == 0);
  num[0] = 2;
  OK(petamem_switch_ams(ids[2], ids[1]));
  CHECK(num[0] == 1 && num[TIB / 4 - 1] == 1);
  OK(petamem_switch_ams(ids[1], ids[0]));
  CHECK(num[0] == 0);
  OK(petamem_main_finalize());

  CHECK(!petamem_crashed() && petamem_main_init() == ids[0]);
  go(ids[2]);
  CHECK(num[0] == 2 && num[TIB / 4 - 1] == 0);
  go(ids[1]);
  CHECK(num[0] == 1 && num[TIB / 4 - 1] == 1 && num[TIB / 8] == 0);
}

static void space_errors(void) {
  void *found;
  FAILS(petamem_create(), EINVAL, "petamem_main_init");
  int main = petamem_main_init(), other = petamem_create();
  long *data = variable("größe", 64), *unnamed = variable(NULL, 64);
  *data = 5;
  FAILS(petamem_switch_ams(other, main), EINVAL, "the current space is");
  FAILS(petamem_switch_ams(main, 12345), ENOENT, "no space 12345");
  FAILS(petamem_switch_ams(main, -1), ENOENT, "no space -1");
  FAILS(petamem_malloc("x", 12345, 8), ENOENT, "no space");
  FAILS(petamem_malloc("größe", main, 8), EEXIST, "\"größe\" with 64 bytes");
  FAILS(petamem_malloc("x", main, 0), EINVAL, "size 0");
  FAILS(petamem_malloc("x", main, SIZE_MAX), ENOMEM, "1 TiB");
  FAILS(petamem_recover_var("x", main, 8, &found), ENOENT, "no variable");
  FAILS(petamem_recover_var("größe", main, 65, &found), EINVAL, "64 bytes");
  FAILS(petamem_recover_var("größe", other, 8, &found), ENOENT, "no variable");
  FAILS(petamem_recover_var("größe", 12345, 8, &found), ENOENT, "no space");
  FAILS(petamem_recover_var(NULL, main, 8, &found), EINVAL, "null");
  char longest[1010] = {0};
  FAILS(petamem_malloc(memset(longest, 'n', 1009), main, 8), ENAMETOOLONG, "1008");
  CHECK(variable(longest + 1, 8) != variable("", 8));
  FAILS(petamem_free("größe", unnamed), EINVAL, "not at that address");
  FAILS(petamem_free(NULL, &found), EINVAL, "no object");
  FAILS(petamem_free(NULL, NULL), EINVAL, "neither");
  FAILS(petamem_kill(main), EBUSY, "main space");
  FAILS(petamem_grant(other, "no such program"), ENOENT, "no such program");
  FAILS(petamem_domain_create("keys"), EPERM, "smv_main_init");
  char name[32];
  snprintf(name, sizeof name, "space-%d", other);
  FAILS(pmo_attach(name, PMO_READ, NULL), EINVAL, "is a space");
  IN_CHILD(0, FAILS(petamem_persist(), EBADF, "forked child"));
  CHECK(petamem_get_id() == main && *data == 5 && variable("größe", 64) == data);

  OK(petamem_free(NULL, unnamed));
  FAILS(petamem_free(NULL, unnamed), EINVAL, "already free");
  OK(petamem_free(NULL, data));
  FAILS(petamem_free("größe", NULL), ENOENT, "no variable");
  CHECK(*variable("größe", 8) == 0);

  /* A space that is not current can grow, too. */
  long *far = petamem_malloc("far", other, 4096 * MIB);
  CHECK(petamem_recover_var("far", other, 8, &found) == 0 && found == far);
  FAILS(petamem_malloc("rest", other, TIB), ENOMEM, "no room");
  go(other);
  far[512 * MIB - 1] = 1;
  FAILS(petamem_kill(other), EBUSY, "current space");
  go(main);
  OK(petamem_kill(other));
  FAILS(petamem_switch_ams(main, other), ENOENT, "no space");
  FAILS(petamem_kill(other), ENOENT, "no space");
  CHECK(petamem_recover(NULL) == 1);
}

static void one_run_at_a_time(void) {
  if (getenv("SECOND")) {
    FAILS(petamem_main_init(), EBUSY, "another run");
    return;
  }
  char command[80];
  snprintf(command, sizeof command, "SECOND=1 /proc/%d/exe one_run_at_a_time", getpid());
  CHECK(petamem_main_init() > 0);
  FAILS(smv_main_init(true), EBUSY, "must precede petamem_main_init");
  OK(system(command));
}

static void space_recovery(void) {
  IN_CHILD(SIGKILL, {
    CHECK(!petamem_crashed());
    int first = begin_in_new_space();
    long *table = variable("table", 8 * MIB), **link = (long **)variable("link", 8);
    memset(table, 1, 8 * MIB);
    *link = table + 1, variable("doomed", 8);
    OK(petamem_persist());
    *table = 2, variable("late", 8);
    OK(petamem_free("doomed", NULL));
    go(petamem_create());
    *variable("table", 8) = 3;
    OK(petamem_persist());
    go(first);
    CRASH();
  });
  for (int run = 0; run < 3; run++)
    IN_CHILD(0, {
      void *table, *link, *other;
      CHECK(petamem_crashed() == (run == 0) && petamem_recover(NULL) == 3);
      int first = nth(1), second = nth(2);
      CHECK(petamem_get_id() == (run == 0 ? first : nth(0)));
      go(first);
      OK(petamem_recover_var("table", first, 8 * MIB, &table));
      OK(petamem_recover_var("link", first, 8, &link));
      OK(petamem_recover_var("doomed", first, 8, &other));
      FAILS(petamem_recover_var("late", first, 8, &other), ENOENT, "no variable");
      /* From the second run on, the image is mapped. This splits the mapping further. */
      OK(madvise((char *)table + MIB, MIB, MADV_RANDOM));
      CHECK(*(char *)table == 1 && *(long **)link == (long *)table + 1);
      CHECK(((char *)table)[3 * MIB]++ == 1 + run);
      go(second);
      CHECK(*variable("table", 8) == 3);
      go(first);
      CHECK(((char *)table)[3 * MIB] == 2 + run && ((char *)table)[8 * MIB - 1] == 1);
      OK(petamem_main_finalize());
    });
}

static long faults(void) {
  struct rusage usage;
  OK(getrusage(RUSAGE_SELF, &usage));
  return usage.ru_minflt + usage.ru_majflt;
}

static void page_tables_are_kept(void) {
  int first = begin_in_new_space(), second = petamem_create();
  long *table = variable("table", 32 * MIB);
  memset(table, 1, 32 * MIB);
  go(second);
  go(first);
  long before = faults();
  memset(table, 2, 32 * MIB);
  CHECK(faults() - before < 8);
}

static void large_arrays_are_staggered(void) {
  begin_in_new_space();
  char *first = (char *)variable(NULL, 64 * MIB), *second = (char *)variable(NULL, 64 * MIB);
  CHECK((second - first) % MIB != 0);
}

/* The other program is a copy of this one. */
static void as_other(int space, const char *expected) {
  char command[64];
  snprintf(command, sizeof command, "SPACE=%d EXPECTED=%s ./other visit", space, expected);
  OK(system(command));
}

static void visit(void) {
  int main = petamem_main_init(), space = atoi(getenv("SPACE"));
  if (strcmp(getenv("EXPECTED"), "denied") == 0) {
    FAILS(petamem_switch_ams(main, space), EACCES, "has not granted");
    FAILS(petamem_malloc("count", space, 8), EACCES, "has not granted");
  } else if (strcmp(getenv("EXPECTED"), "busy") == 0) {
    FAILS(petamem_switch_ams(main, space), EBUSY, "in use");
  } else {
    go(space);
    *variable("count", 8) += 1;
  }
  FAILS(petamem_grant(space, "other"), EPERM, "another program's");
  FAILS(petamem_kill(space), EPERM, "another program's");
  OK(petamem_main_finalize());
}

static void space_grants(void) {
  char command[64];
  snprintf(command, sizeof command, "cp /proc/%d/exe other && ln -s other alias", getpid());
  OK(system(command));
  int space = begin_in_new_space();
  long *count = variable("count", 8);
  *count = 1;
  as_other(space, "denied");
  OK(petamem_grant(space, "alias"));
  go(nth(0));
  as_other(space, "busy");
  go(space);
  OK(petamem_persist());
  go(nth(0));
  as_other(space, "admitted");
  go(space);
  CHECK(*count == 2);
  OK(petamem_revoke(space, "other"));
  for (int grants = 0; grants <= 250; grants++) {
    snprintf(command, sizeof command, "program-%d", grants);
    OK(close(creat(command, 0700)));
    if (grants < 250) OK(petamem_grant(space, command));
  }
  FAILS(petamem_grant(space, command), ENOSPC, "250 grants");
  OK(petamem_main_finalize());
  as_other(space, "denied");
}

static void space_snapshots(void) {
  int space = begin_in_new_space(), *list;
  long *table = variable("table", TIB);
  table[0] = table[TIB / 16] = 1;
  OK(petamem_persist());
  table[0] = 2;
  int snapshot = petamem_snapshot(space);
  variable("later", 8);
  OK(petamem_persist());
  CHECK(petamem_snapshots(space, &list) == 1 && list[0] == snapshot && petamem_recover(NULL) == 2);
  go(snapshot);
  CHECK(table[0] == 1 && table[TIB / 16] == 1);
  FAILS(petamem_persist(), EACCES, "reading only");
  IN_CHILD(SIGSEGV, table[0] = 3);
  go(space);
  FAILS(petamem_rollback(space, nth(0)), EINVAL, "no snapshot");
  CHECK(table[0] == 2);
  OK(petamem_rollback(space, snapshot));
  CHECK(table[0] == 1 && table[TIB / 16] == 1);
  FAILS(petamem_free("later", NULL), ENOENT, "no variable");
  OK(petamem_kill(snapshot));
  CHECK(petamem_snapshots(space, NULL) == 0);
}

/* Run where the home has 16 MiB. */
static void space_on_a_full_disk(void) {
  int space = begin_in_new_space(), filler = open("pools/filler", O_WRONLY | O_CREAT, 0600);
  long *table = variable("table", 2 * MIB);
  memset(table, 7, 2 * MIB);
  OK(petamem_persist());
  int snapshot = petamem_snapshot(space);
  memset(table, 0, 2 * MIB);
  OK(petamem_main_finalize());
  go(nth(1));
  memset(table, 1, 2 * MIB);
  while (write(filler, table, 4096) > 0) continue;
  FAILS(petamem_persist(), ENOSPC, "No space");
  FAILS(petamem_create(), ENOSPC, "No space");
  FAILS(petamem_snapshot(space), ENOSPC, "No space");
  FAILS(petamem_rollback(space, snapshot), ENOSPC, "No space");
  FAILS(petamem_main_finalize(), ENOSPC, "No space");
  CHECK(petamem_get_id() == space && petamem_recover(NULL) == 2 && *(char *)table == 1);
  OK(ftruncate(filler, 0));
  OK(petamem_main_finalize());
  go(nth(1));
  CHECK(((char *)table)[2 * MIB - 1] == 1);
}

/* Run with less memory than the 8 spaces hold. Half of them are never persisted before the end. */
static void more_than_memory(void) {
  const size_t size = 24 * MIB;
  CHECK((size_t)sysconf(_SC_PHYS_PAGES) * 4096 < 8 * size);
  int spaces[8];
  for (int round = 0; round < 2; round++)
    for (int i = 0; i < 8; i++) {
      go(spaces[i] = round ? spaces[i] : begin_in_new_space());
      long *table = variable("table", size);
      for (size_t word = 0; word < size / 8; word += 512)
        if (round) CHECK(table[word] == (long)(word + i + 1));
        else table[word] = word + i + 1;
      if (i % 2) OK(petamem_persist());
    }
  OK(petamem_main_finalize());
  go(nth(1));
  CHECK(variable("table", size)[512] == 513);
}

static long *secret, *open_to_all;
static int domain;

static void *look_at_secret(void *unused) {
  (void)unused;
  *open_to_all += 1;
  FAILS(domain_malloc("more", domain, 8), EACCES, "may not allocate");
  FAILS(domain_free("secret", secret), EACCES, "may not allocate");
  OK(petamem_persist());
  return (void *)(intptr_t)reach(secret);
}

static int reach_in(int container) {
  pthread_t thread;
  void *rights;
  OK(PMthread_create(container, &thread, look_at_secret, NULL) || pthread_join(thread, &rights));
  return (int)(intptr_t)rights;
}

/* The first run of three. */
static void private_first(void) {
  OK(smv_main_init(true));
  int space = begin_in_new_space(), reader = container_create(), stranger = container_create();
  signal(SIGSEGV, on_fault);
  open_to_all = variable("open", 8);
  CHECK((domain = domain_create()) > 0 && (secret = domain_malloc("secret", domain, 8)));
  FAILS(petamem_malloc("secret", space, 8), EEXIST, "another domain");
  *secret = 42;
  CHECK(domain_privs_mod(domain, reader, MEMDOM_READ | MEMDOM_WRITE) == 3);
  CHECK(reach_in(reader) == PMO_WRITE && domain_privs_mod(domain, reader, MEMDOM_READ) == 1);
  go(nth(0));
  CHECK(*secret == 0);
  FAILS(domain_malloc("secret", domain, 8), EINVAL, "no private domain of the current");
  go(space);
  CHECK(*secret == 42 && reach_in(reader) == PMO_READ && reach_in(stranger) == PMO_NONE);
  *secret = 43;
  _exit(0);
}

static void private_without_views(void) {
  CHECK(petamem_crashed());
  FAILS(petamem_recover(NULL), EPERM, "smv_main_init");
  CHECK(petamem_get_id() == petamem_main_init());
}

static void private_again(void) {
  OK(smv_main_init(true));
  signal(SIGSEGV, on_fault);
  int space = nth(1), container = container_create();
  CHECK(petamem_get_id() == space && *(open_to_all = variable("open", 8)) == 3);
  OK(petamem_recover_var("secret", space, 8, (void **)&secret));
  domain = domain_create();
  CHECK(*secret == 42 && reach_in(container) == PMO_NONE);
  CHECK(domain_malloc("secret", domain, 8) == secret && petamem_domain_create("other") != domain);
  int snapshot = petamem_snapshot(space);
  go(snapshot);
  CHECK(*secret == 42 && reach(open_to_all) == PMO_READ);
  go(space);
  *secret = 44;
  OK(petamem_rollback(space, snapshot));
  CHECK(*secret == 42 && reach_in(container) == PMO_NONE);
  long *second = domain_malloc("second", domain, 8);
  *second = 1;
  OK(domain_free("second", second));
  CHECK(*second == 0);
  OK(domain_kill(domain));
  CHECK(*secret == 0);
  FAILS(petamem_free("secret", NULL), ENOENT, "no variable");
  OK(container_kill(container) || petamem_main_finalize());
}

static volatile int stopping;

static void *wait_and_look(void *unused) {
  (void)unused;
  while (!stopping) usleep(1000);
  return (void *)(intptr_t)reach(secret);
}

/* A thread that is older than the variable, and has lived through switches, is held to its view. */
static void private_across_switches(void) {
  pthread_t thread;
  void *rights;
  OK(smv_main_init(true));
  signal(SIGSEGV, on_fault);
  int space = begin_in_new_space(), container = container_create();
  OK(PMthread_create(container, &thread, wait_and_look, NULL));
  CHECK((secret = domain_malloc("secret", domain = domain_create(), 3 * MIB)));
  CHECK(domain_privs_mod(domain, container, MEMDOM_READ) == MEMDOM_READ);
  FAILS(domain_privs_mod(domain, container, 16), EINVAL, "no combination");
  FAILS(memdom_kill(domain), EBUSY, "covers");
  *secret = 1;
  go(nth(0));
  *variable("large", 2048 * MIB) = 2;
  go(space);
  stopping = 1;
  CHECK(pthread_join(thread, &rights) == 0 && rights == (void *)PMO_READ && *secret == 1);
  OK(petamem_main_finalize());
}

CASES(CASE(one_pointer_two_values), CASE(space_errors), CASE(space_recovery),
      CASE(page_tables_are_kept), CASE(visit), CASE(space_grants), CASE(space_snapshots),
      CASE(space_on_a_full_disk), CASE(more_than_memory), CASE(private_first),
      CASE(private_without_views), CASE(private_again), CASE(private_across_switches),
      CASE(one_run_at_a_time), CASE(large_arrays_are_staggered))
