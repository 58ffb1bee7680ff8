/* Limits, the umask, the directory, the environment and descriptors belong to the process. */
#include "check.h"
#include <sys/resource.h>
#include <sys/stat.h>

static int opened;

static void *change(void *unused) {
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 100}));
    umask(027);
    OK(chdir("/"));
    OK(setenv("CHANGED", "yes", 1));
    OK(setgid(getgid()));
    opened = open("/dev/null", O_RDONLY);
    return unused;
}

int main(void) {
    in_threads(1, change);
    struct rlimit limit;
    char directory[8];
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == 100);
    CHECK(dup2(opened, 100) == -1 && dup2(opened, 99) == 99);
    CHECK(umask(0) == 027 && strcmp(getcwd(directory, sizeof directory), "/") == 0);
    CHECK(strcmp(getenv("CHANGED"), "yes") == 0);
}
