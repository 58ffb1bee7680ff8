/* Makes the files that are missing of a tree of small ones, 25 in each directory: tree TOP COUNT. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

int main(int count, char **words) {
    if (count != 3)
        return 2;
    char path[4096];
    mkdir(words[1], 0777);
    for (long i = 0; i < atol(words[2]); i++) {
        int len = snprintf(path, 4000, "%s/%ld", words[1], i / 250);
        if (i % 250 == 0)
            mkdir(path, 0777);
        len += sprintf(path + len, "/%ld", i / 25 % 10);
        if (i % 25 == 0)
            mkdir(path, 0777);
        sprintf(path + len, "/file%ld.txt", i);
        FILE *file = fopen(path, "wx");
        for (long line = 0; file && line < 20 + i * 7919 % 580; line++)
            fputs("some text\n", file);
        if (file && fclose(file))
            return 1;
    }
}
