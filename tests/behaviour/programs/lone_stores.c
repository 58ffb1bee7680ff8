/* A section's one store to a page, in every form of instruction. The engine carries the plain ones out
 * itself, and never shows one before the stores that came earlier. */
#include "check.h"

#define VALUE 0x8877665544332211

/* Each form has its address in rdi, r12, r13 and rdx, a zero in rsi, and the value in rax, rcx and r9. */
#define FORMS(X) \
    X(1, 1, 0x11, "movb %%al, (%%rdi)") \
    X(1, 1, 0x22, "movb %%ah, (%%rdi)") \
    X(1, 1, 0x22, "movb %%ch, (%%rdx,%%rsi)") \
    X(1, 1, 0x00, "movb %%sil, (%%rdi)") \
    X(1, 1, 0x11, "movb %%r9b, (%%r12)") \
    X(1, 1, 0xfe, "movb $-2, (%%r13)") \
    X(1, 2, 0x2211, "movw %%cx, (%%rdi)") \
    X(1, 2, 0x2211, "movw %%r9w, (%%r13,%%rsi,8)") \
    X(1, 2, 0x8001, "movw $0x8001, (%%rdi)") \
    X(1, 4, 0x44332211, "sub $64, %%rdi; movl %%eax, 64(%%rdi)") \
    X(1, 4, 0x80000001, "add $4000, %%rdi; movl $0x80000001, -4000(%%rdi)") \
    X(1, 8, VALUE, "movq %%r9, (,%%rdi,1)") \
    X(1, 8, VALUE, "add $1000, %%r12; movq %%rcx, -1000(%%r12,%%rsi,2)") \
    X(1, 8, -3, "movq $-3, (%%r12)") \
    X(1, 8, 0x7fffffff, "add $8, %%r13; movq $0x7fffffff, -8(%%r13)") \
    X(0, 8, VALUE, "xchgq %%rax, (%%rdi)") \
    X(0, 8, VALUE, "movq %%rax, %%xmm0; movq %%xmm0, (%%rdi)") \
    X(0, 1, 0x11, "stosb") \
    X(0, 1, 0xab, "incb (%%rdi)")

enum { OLD = 0xaa, APART = 4 * PAGE, MOST_FORMS = 24 };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct trial {
    void (*store)(char *at);
    int is_plain;
    size_t size;
    uint64_t value;
    char *at;
} trial;

static void *store(void *unused) {
    OK(pthread_mutex_lock(&lock));
    trial.store(trial.at);
    OK(memcmp(trial.at, &trial.value, trial.size));
    CHECK(is_protected(trial.at) == (trial.is_plain && getenv("TEST_MODE")));
    OK(pthread_mutex_unlock(&lock));
    return unused;
}

static void try(struct trial next) {
    trial = next;
    join(start(store, NULL));
    OK(memcmp(trial.at, &trial.value, trial.size));
    for (int i = 1; i <= 16; i++) CHECK(trial.at[-i] == (char)OLD && trial.at[trial.size + i - 1] == (char)OLD);
}

#define PASTE(a, b) a##b
#define NAME(number) PASTE(form, number)
#define DEFINE(plain, size, value, code) FORM(NAME(__COUNTER__), plain, size, value, code)
#define FORM(name, plain, size, value, code) \
    static void name(char *at) { \
        __asm__ volatile("mov %0, %%rdi; mov %0, %%r12; mov %0, %%r13; mov %0, %%rdx; xor %%esi, %%esi;" \
                         "mov %1, %%rax; mov %1, %%rcx; mov %1, %%r9;" code \
                         : \
                         : "r"(at), "r"(VALUE) \
                         : "rax", "rcx", "rdx", "rsi", "rdi", "r9", "r12", "r13", "xmm0", "memory", "cc"); \
    } \
    __attribute__((constructor)) static void PASTE(add_, name)(void) { \
        forms[count++] = (struct trial){name, plain, size, value, NULL}; \
    }

static struct trial forms[MOST_FORMS];
static int count;
FORMS(DEFINE)

static void store_word(char *at) { __asm__ volatile("movq %1, (%0)" : : "r"(at), "r"(VALUE) : "memory"); }

/* Fills in data, and raises a flag on another page for a reader that takes no lock. */
static void *initialize(void *memory) {
    volatile long *data = memory, *flag = data + APART / sizeof(long);
    *data = 1;
    OK(pthread_mutex_lock(&lock));
    *data = 2;
    *flag = 1;
    reach(1), await(2);
    OK(pthread_mutex_unlock(&lock));
    return NULL;
}

int main(void) {
    char *memory = persistent((MOST_FORMS + 6) * APART), *at = memory - (uintptr_t)memory % PAGE + 200;
    memset(memory, OLD, (MOST_FORMS + 6) * APART);
    for (int i = 0; i < count; i++) forms[i].at = at += APART, try(forms[i]);
    /* Across two words, and across two pages. */
    try((struct trial){store_word, 0, 8, VALUE, (at += APART) + 3});
    try((struct trial){store_word, 0, 8, VALUE, (at += APART) - 204});

    volatile long *data = (long *)(at + APART), *flag = data + APART / sizeof(long);
    pthread_t writer = start(initialize, (void *)data);
    await(1);
    CHECK(*flag == 1 && *data == 2);
    reach(2);
    join(writer);
    printf("%d forms\n", count);
}
