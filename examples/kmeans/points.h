/* Reads a table of points, one a line, as spreadsheets and scripts save it.
 *
 * Columns are set apart by tabs, semicolons, bars, commas or spaces. Blank lines, # comments, lines
 * of text above the table, and columns of text are passed over. Anything else stops the program. */
#include <ctype.h>
#include <err.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

struct points {
    double *values;
    size_t count, dimensions;
};

struct reader {
    const char *path;
    size_t line, length, capacity;
    double *values;
    /* The last line with a decimal point, with a comma, and with a comma that cannot mark thousands. */
    size_t point, comma, decimal_comma;
};

static void *checked(void *memory) {
    if (!memory) err(1, "cannot allocate memory");
    return memory;
}

static char separator_of(const char *line) {
    char found = ' ';
    const char *ranks = " ,|;\t";
    for (bool quoted = false; *line; line++) {
        quoted ^= *line == '"';
        const char *rank = quoted ? NULL : strchr(ranks, *line);
        if (rank && rank > strchr(ranks, found)) found = *line;
    }
    return found;
}

/* Cuts the next field off *rest, without the spaces and quotes around it. */
static char *next_field(char **rest, char separator) {
    char *field = *rest + strspn(*rest, " "), *end = field;
    for (bool quoted = false; *end && (quoted || *end != separator); end++) quoted ^= *end == '"';
    *rest = *end ? end + 1 : NULL;
    while (end > field && strchr(" \"", end[-1])) end--;
    *end = 0;
    return field + strspn(field, " \"");
}

/* Keeps the field if it is a number. */
static bool take_number(struct reader *reader, char *field) {
    char *point = strchr(field, '.'), *comma = strchr(field, ','), *end;
    if (comma) *comma = '.';
    double value = strtod(field, &end);
    if (comma) *comma = ',';
    if (end == field || *end || !isfinite(value)) {
        if (isdigit((unsigned char)field[*field == '-']) && !strpbrk(field, LETTERS))
            errx(1, "%s:%zu: write \"%s\" as a plain number", reader->path, reader->line, field);
        return false;
    }
    if (point) reader->point = reader->line;
    if (comma) reader->comma = reader->line;
    if (comma && (end - comma != 4 || fabs(value) < 1)) reader->decimal_comma = reader->line;
    if (reader->length == reader->capacity) {
        reader->capacity = 2 * reader->capacity + 1024;
        reader->values = checked(realloc(reader->values, reader->capacity * sizeof value));
    }
    reader->values[reader->length++] = value;
    return true;
}

/* Takes a line's numbers. Returns a letter per column: n for a number, t for any other. */
static char *take_line(struct reader *reader, char *line) {
    char separator = separator_of(line), *shape = checked(calloc(strlen(line) + 2, 1));
    size_t columns = 0, used = 0;
    while (line) {
        char *field = next_field(&line, separator);
        shape[columns++] = take_number(reader, field) ? 'n' : 't';
        if (*field) used = columns;
    }
    shape[used] = 0;
    return shape;
}

static struct points read_points(const char *path) {
    FILE *file = fopen(path, "r");
    if (!file) err(1, "%s", path);
    char *text = NULL, *expected = NULL;
    size_t size = 0, count = 0, first = 0;
    if (getdelim(&text, &size, 0, file) < 0 && ferror(file)) err(1, "%s", path);
    if (!feof(file)) errx(1, "%s is not UTF-8 text: save it as CSV in UTF-8", path);
    bool empty = ftell(file) == 0;
    fclose(file);

    struct reader reader = {.path = path};
    char *rest = empty ? NULL : text + (strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3);
    while (rest) {
        char *line = rest, *end = line + strcspn(line, "\r\n");
        rest = *end ? end + 1 + (end[0] == '\r' && end[1] == '\n') : NULL;
        *end = 0;
        reader.line++;
        /* Within the table, #N/A and its like are a spreadsheet's errors. */
        if (*line == '#' && !(expected && isupper((unsigned char)line[1]))) continue;
        char *shape = take_line(&reader, line);
        if (!expected && strchr(shape, 'n')) expected = checked(strdup(shape)), first = reader.line;
        if (expected && *shape) {
            size_t same = 0;
            while (shape[same] && shape[same] == expected[same]) same++;
            if (strchr(shape + same, 'n') || strchr(expected + same, 'n'))
                errx(1, "%s:%zu: column %zu is a plain number either here or in line %zu, not in both",
                     path, reader.line, same + 1, first);
            count++;
        }
        free(shape);
    }
    if (!count) errx(1, "%s has no points", path);
    if (reader.comma && (reader.point || !reader.decimal_comma))
        errx(1, "%s:%zu: a comma in a number may mark thousands or decimals: use decimal points only",
             path, reader.comma);
    for (size_t column = 0; expected[column]; column++)
        if (expected[column] == 't') warnx("%s: column %zu is text, and left out", path, column + 1);
    free(text), free(expected);
    return (struct points){reader.values, count, reader.length / count};
}
