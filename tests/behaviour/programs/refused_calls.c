/* What the engine cannot give fails, and is not left half done. */
#include "check.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static void *idle(void *unused) { return await(1), unused; }

int main(void) {
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    struct sock_fprog filter = {1, &allow};
    pthread_t thread = start(idle, NULL);
    CHECK(mlockall(MCL_FUTURE) == -1 && errno == ENOMEM);
    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == -1);
    OK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter));
    CHECK(execl("/bin/false", "false", NULL) == -1 && errno == EPERM);
    reach(1);
    join(thread);
}
