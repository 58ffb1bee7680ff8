/* System calls for programs with no C library. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define CALL(name, ...) call(SYS_##name, (const long[6]){__VA_ARGS__})
#define AT(pointer) ((long)(pointer))

static long call(long number, const long arguments[6]) {
    register long fourth __asm__("r10") = arguments[3], fifth __asm__("r8") = arguments[4],
                         sixth __asm__("r9") = arguments[5];
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "r"(fourth), "r"(fifth), "r"(sixth)
                     : "rcx", "r11", "memory");
    return number;
}

static void check(int condition, int line) {
    if (!condition) CALL(exit_group, line);
}
#define CHECK(condition) check(condition, __LINE__)

static void copy(long from, long len) {
    char bytes[16];
    CHECK(CALL(read, from, AT(bytes), len) == len && CALL(write, 1, AT(bytes), len) == len);
}
