/* A new program keeps the limits, priority, affinity and identity of the thread that executed it. */
#include "check.h"
#include <grp.h>
#include <sched.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>

static char *program;

static void *replace(void *unused) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    OK(sched_setaffinity(0, sizeof one, &one) || setpriority(PRIO_PROCESS, 0, 19));
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){90, 100}) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    personality(ADDR_NO_RANDOMIZE); /* A container may forbid it. */
    printf("%d\n", personality(0xffffffff)), fflush(stdout);
    if (geteuid() == 0) OK(setgroups(2, (gid_t[]){71, 72}));
    execl(program, program, "again", NULL);
    return unused;
}

int main(int argc, char **argv) {
    program = argv[0];
    if (argc == 1) return in_threads(1, replace), 1;
    cpu_set_t set;
    struct rlimit limit;
    gid_t groups[2];
    OK(sched_getaffinity(0, sizeof set, &set) || getrlimit(RLIMIT_NOFILE, &limit));
    CHECK(CPU_COUNT(&set) == 1 && limit.rlim_cur == 90 && limit.rlim_max == 100);
    CHECK(getpriority(PRIO_PROCESS, getpid()) == 19 && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1);
    CHECK(geteuid() != 0 || (getgroups(2, groups) == 2 && groups[0] == 71 && groups[1] == 72));
    printf("%d\n", personality(0xffffffff));
}
