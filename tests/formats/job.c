/* A job with no C library, so that its store is small. At its commit it has a pipe with unread bytes,
 * an eventfd, a handler, a mapped file, an input and two outputs. Then it changes files in each way
 * that the journal knows, and is killed unless the file "again" exists. */
#include "bare.h"

static void finish(int signal) {
    CALL(write, 1, AT("handled\n"), 8);
    CALL(exit_group, signal != SIGALRM);
}

__attribute__((force_align_arg_pointer)) void _start(void) {
    enum { HAS_RESTORER = 0x04000000 };
    int ends[2];
    long input = CALL(open, AT("input"), O_RDONLY), log = CALL(open, AT("log"), O_WRONLY | O_APPEND);
    long table = CALL(open, AT("table"), O_RDWR), counter = CALL(eventfd2, '\n' << 8 | 'e', 0);
    char *mapped = (char *)CALL(mmap, 0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, CALL(open, AT("mapped"), O_RDWR));
    const long action[4] = {AT(finish), HAS_RESTORER, AT(finish), 0};
    CHECK(CALL(rt_sigaction, SIGALRM, AT(action), 0, 8) == 0);
    CHECK(CALL(pipe, AT(ends)) == 0 && CALL(write, ends[1], AT("piped\n"), 6) == 6);
    copy(input, 6);
    CHECK(CALL(prctl, 'N' << 24 | 'V' << 16 | 'T' << 8 | 'C') == 0);

    copy(input, 7);
    copy(ends[0], 6);
    copy(table, 4);
    CHECK(CALL(read, counter, AT(ends), 8) == 8 && CALL(write, 1, AT(ends), 2) == 2);
    CHECK(mapped[0]++ == '1' && CALL(write, log, AT("once\n"), 5) == 5);
    CHECK(CALL(pwrite64, table, AT("new"), 3, 0) == 3 && CALL(chmod, AT("table"), 0600) == 0);
    CHECK(CALL(mkdir, AT("made"), 0755) == 0 && CALL(rename, AT("moved"), AT("made/moved")) == 0);
    CHECK(CALL(unlink, AT("removed")) == 0);
    CALL(kill, CALL(getpid, 0), CALL(access, AT("again"), 0) == 0 ? SIGALRM : SIGKILL);
}
