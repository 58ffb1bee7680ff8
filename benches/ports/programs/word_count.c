/* Counts the words of a text. The file is mapped privately, and words are capitalized and ended
 * in place. Each thread keeps a sorted array; the arrays are merged, then sorted by count. */
#include "port.h"

#include "tally.h"
#include "words.h"
#include <ctype.h>

enum { LINES = 50000, LINE = 1000 };

static char *text;
static long size, *words_seen;

static void generate(void) {
    uint64_t seed = 2;
    char line[LINE];
    FILE *file = create("word_count.in");
    for (long i = 0; i < scaled(LINES); i++) {
        compose(line, LINE, 4000 * sqrt(scale), &seed);
        line[LINE - 1] = '\n';
        fwrite(line, LINE, 1, file);
    }
    finish(file);
}

static void *work(void *index) {
    long thread = (intptr_t)index, seen = 0;
    char *word = NULL, *end = text + share(size / LINE, thread + 1) * LINE;
    for (char *at = text + share(size / LINE, thread) * LINE; at < end; at++) {
        if (isalpha((unsigned char)*at)) {
            *at = toupper(*at);
            if (!word) word = at;
        } else if (word) {
            *at = 0;
            tally(&tallies[thread], word);
            word = NULL, seen++;
        }
    }
    words_seen[thread] = seen;
    return NULL;
}

static int by_count(const void *left, const void *right) {
    const Entry *a = left, *b = right;
    return a->count == b->count ? strcmp(a->name, b->name) : a->count < b->count ? 1 : -1;
}

int main(int argc, char **argv) {
    begin(argc, argv, generate);
    text = map_file("word_count.in", &size);
    tallies = zeroed(threads, sizeof(Tally));
    words_seen = zeroed(threads, sizeof(long));
    in_threads(threads, work);
    Tally words = merge_tallies();
    qsort(words.entries, words.count, sizeof(Entry), by_count);

    uint64_t digest = 0;
    long counted = 0, seen = 0;
    char commonest[LONGEST_WORD + 1];
    for (int thread = 0; thread < threads; thread++) seen += words_seen[thread];
    for (long i = 0; i < words.count; i++) {
        digest = fold(fold_text(digest, words.entries[i].name), words.entries[i].count);
        counted += words.entries[i].count;
    }
    spell(0, commonest);
    CHECK(counted == seen && strcasecmp(words.entries[0].name, commonest) == 0);
    printf("%ld words, %ld distinct, digest %016" PRIx64 "\n", counted, words.count, digest);
}
