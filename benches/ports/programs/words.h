/* Made-up words for the text inputs. */

enum { LONGEST_WORD = 16 };

/* Spells the word of that number, which no other number has, and returns its length. */
static inline int spell(long number, char word[LONGEST_WORD + 1]) {
    int length = 0;
    for (uint64_t letters = mix(number + 1), left = 1 + letters % 4; left; left--)
        word[length++] = 'a' + (letters >>= 8) % 13;
    do word[length++] = 'n' + number % 13;
    while (number /= 13);
    word[length] = 0;
    return length;
}

/* Fills `text` with words out of `vocabulary`, with spaces between them and at the end. */
static inline void compose(char *text, long size, long vocabulary, uint64_t *seed) {
    char *end = text + size;
    while (end - text > LONGEST_WORD) {
        text += spell(popular(seed, vocabulary), text);
        *text++ = ' ';
    }
    memset(text, ' ', end - text);
}
