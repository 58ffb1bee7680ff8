/* Enciphers each word of a mapped file and compares it with four enciphered keys. Each thread works
 * in two small buffers in the heap. */
#include "port.h"

#include "words.h"

enum { LINES = 200000, LINE = 1000, KEYS = 4, KEY_EVERY = 100, PASSES = 5 };

static const char *const keys[KEYS] = {"Helloworld", "Howareyou", "Ferrari", "Whotheman"};
static char *enciphered[KEYS];
static const char *text;
static long size, (*matches)[KEYS];

static void generate(void) {
    static char lines[KEY_EVERY][LINE];
    uint64_t seed = 13;
    FILE *file = create("string_match.in");
    for (long i = 0; i < scaled(LINES); i += KEY_EVERY) {
        compose(lines[below(&seed, KEY_EVERY - 1) + 1], LINE, 100000, &seed);
        for (int line = 1; i == 0 && line < KEY_EVERY; line++) compose(lines[line], LINE, 100000, &seed);
        int length = sprintf(lines[0], "%s ", keys[i / KEY_EVERY % KEYS]);
        compose(lines[0] + length, LINE - length, 100000, &seed);
        fwrite(lines, sizeof lines, 1, file);
    }
    finish(file);
}

static void encipher(char *cipher, const char *word) {
    while (*word) *cipher++ = *word++ + 5;
    *cipher = 0;
}

static void *work(void *index) {
    long thread = (intptr_t)index, length = 0;
    char *word = allocate(LINE, 1), *cipher = allocate(LINE, 1);
    const char *first = text + share(size / LINE, thread) * LINE, *end = text + share(size / LINE, thread + 1) * LINE;
    for (int pass = 0; pass < PASSES; pass++)
        for (const char *at = first; at < end; at++) {
            if (*at != ' ') {
                word[length++] = *at;
            } else if (length) {
                word[length] = 0, length = 0;
                encipher(cipher, word);
                for (int key = 0; key < KEYS; key++)
                    if (cipher[0] == enciphered[key][0] && strcmp(cipher, enciphered[key]) == 0) matches[thread][key]++;
            }
        }
    free(word), free(cipher);
    return NULL;
}

int main(int argc, char **argv) {
    begin(argc, argv, generate);
    text = map_file("string_match.in", &size);
    for (int key = 0; key < KEYS; key++) encipher(enciphered[key] = allocate(LINE, 1), keys[key]);
    matches = zeroed(threads, sizeof *matches);
    in_threads(threads, work);
    for (int key = 0; key < KEYS; key++) {
        long count = 0;
        for (int thread = 0; thread < threads; thread++) count += matches[thread][key];
        CHECK(count == PASSES * size / LINE / KEY_EVERY / KEYS);
        printf("%s %ld%s", keys[key], count / PASSES, key + 1 < KEYS ? ", " : "\n");
    }
}
