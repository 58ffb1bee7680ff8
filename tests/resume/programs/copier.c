/* Copies stdin to stdout, with the commit after 1000 lines and the crash after 2000. It reads the
 * file named by its argument first, and exits with the status that the file "status" holds. */
#include "steps.h"

int main(int count, char **words) {
    char line[256];
    int status = 0;
    FILE *file = count > 1 ? fopen(words[1], "r") : NULL;
    if (file)
        CHECK(fgets(line, sizeof line, file) && fputs(line, stdout) >= 0 && fclose(file) == 0);
    for (int number = 1; fgets(line, sizeof line, stdin); number++) {
        fputs(line, stdout);
        if (number == 1000)
            commit_point();
        if (number == 2000)
            crash_point();
    }
    if ((file = fopen("status", "r")))
        CHECK(fscanf(file, "%d", &status) == 1);
    if (status == SIGSEGV)
        raise(SIGSEGV);
    return status;
}
