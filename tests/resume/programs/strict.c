/* Preloaded into the tracer, it acts as two kinds of kernel do. With STRICT=memory, only the
 * tracing thread may write through /proc/ID/mem. With STRICT=age, ptrace is that of Linux 5.12. */
#include "steps.h"
#include <sys/syscall.h>

static int acts(const char *kind) { return getenv("STRICT") && strcmp(getenv("STRICT"), kind) == 0; }

ssize_t pwrite64(int fd, const void *bytes, size_t len, off64_t offset) {
    char link[32], path[64] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (acts("memory") && gettid() != getpid() && readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/mem"))
        return errno = EIO, -1;
    return syscall(SYS_pwrite64, fd, bytes, len, offset);
}

long ptrace(int request, pid_t task, void *address, void *data) {
    enum { GET_RSEQ_CONFIGURATION = 0x420f };
    if (acts("age") && request == GET_RSEQ_CONFIGURATION)
        return errno = EIO, -1;
    return syscall(SYS_ptrace, request, task, address, data);
}
