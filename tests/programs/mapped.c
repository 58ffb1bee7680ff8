/* Works on the mapped file `data`, of two pages. Each argument is a step. */
#include "../behaviour/programs/check.h"

#include <sys/stat.h>
#include <sys/uio.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int file;
static char *mapped;

static off_t length(void) {
    struct stat by_descriptor, by_name;
    OK(fstat(file, &by_descriptor) || stat("data", &by_name));
    CHECK(by_descriptor.st_size == by_name.st_size && lseek(file, 0, SEEK_END) == by_name.st_size);
    return by_name.st_size;
}

static void *grow(void *unused) {
    OK(ftruncate(file, 100 * PAGE));
    CHECK((mapped = mremap(mapped, 2 * PAGE, 100 * PAGE, MREMAP_MAYMOVE)) != MAP_FAILED);
    strcpy(mapped + 99 * PAGE, "grown");
    return unused;
}

static void agree(void) {
    char text[8] = "";
    memcpy(mapped + PAGE - 2, "store", 5);
    CHECK(pread(file, text, 5, PAGE - 2) == 5 && strcmp(text, "store") == 0);
    CHECK(pwrite(file, "write", 5, 10) == 5 && memcmp(mapped + 10, "write", 5) == 0);
    CHECK(lseek(file, 20, SEEK_SET) == 20);
    CHECK(writev(file, (struct iovec[]){{"ve", 2}, {"c", 1}}, 2) == 3 && write(dup(file), "t", 1) == 1);
    CHECK(memcmp(mapped + 20, "vect", 4) == 0 && length() == 2 * PAGE);

    in_threads(1, grow);
    CHECK(length() == 100 * PAGE && mapped[50 * PAGE] == 0 && mapped[10] == 'w');
    FILE *again = fopen("./data", "r");
    OK(fseek(again, 99 * PAGE, SEEK_SET));
    CHECK(fread(text, 1, 6, again) == 6 && strcmp(text, "grown") == 0 && fclose(again) == 0);

    OK(ftruncate(file, PAGE));
    CHECK(length() == PAGE && pread(file, text, 8, PAGE - 2) == 2);
    OK(posix_fallocate(file, 0, 3 * PAGE));
    CHECK(length() == 3 * PAGE && mapped[PAGE] == 0 && mapped[PAGE - 1] == 't');
    CHECK(write(open("data", O_WRONLY | O_APPEND), "end", 3) == 3 && mapped[3 * PAGE] == 'e');

    OK(munmap(mapped, 100 * PAGE));
    mapped = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, file, 3 * PAGE);
    CHECK(mapped != MAP_FAILED && strcmp(mapped, "end") == 0);
}

static void take(const char *step) {
#define ON(name) else if (strcmp(step, name) == 0)
    if (strcmp(step, "map") == 0) {
        file = open("data", O_RDWR);
        mapped = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        CHECK(mapped != MAP_FAILED);
    }
    ON("create") OK(ftruncate(open("data", O_RDWR | O_CREAT | O_EXCL, 0600), 2 * PAGE));
    ON("pause") puts("paused"), fflush(stdout), pause();
    ON("bump") for (int i = 0; i < 2 * PAGE; i++) mapped[i]++;
    ON("append") CHECK(pwrite(file, "tail", 4, length()) == 4);
    ON("truncate") OK(ftruncate(file, 10));
    ON("replace") OK(rename("other", "data"));
    ON("lock") OK(pthread_mutex_lock(&lock));
    ON("unlock") OK(pthread_mutex_unlock(&lock));
    ON("msync") OK(msync(mapped, 2 * PAGE, MS_SYNC));
    ON("fsync") OK(fsync(file));
    ON("agree") agree();
    ON("kill") raise(SIGKILL);
    else CHECK(!"a known step");
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) take(argv[i]);
}
