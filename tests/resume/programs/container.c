/* Runs a command with the calls forbidden that Docker's default seccomp profile forbids, of those
 * that nvthreads would use. */
#include "steps.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define FORBID(call, error) \
    BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | (error))

int main(int count, char **words) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        FORBID(userfaultfd, EPERM), FORBID(unshare, EPERM),     FORBID(setns, EPERM),
        FORBID(mount, EPERM),       FORBID(personality, EPERM), FORBID(kcmp, EPERM),
        FORBID(pidfd_getfd, EPERM), FORBID(clone3, ENOSYS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    CHECK(count > 1 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
    CHECK(execvp(words[1], words + 1) == 0);
}
