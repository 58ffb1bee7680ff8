/* Finds, for each link in a tree of HTML files, the files that have it. The main thread maps each
 * file and copies it to the heap. The workers take one file at a time under a lock, and for each they
 * shift many pages of a sorted array. */
#include "port.h"

#include "tally.h"
#include "words.h"
#include <dirent.h>

enum { FILES = 11000, FILES_A_DIRECTORY = 200, LINKS_A_FILE = 40, PARAGRAPH = 300 };

typedef struct File {
    char *name, *text;
    long number;
    struct File *next;
} File;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static File *unread, **last = &unread;

static void generate(void) {
    uint64_t seed = 1;
    long targets = 6000 * sqrt(scale);
    char path[64], paragraph[PARAGRAPH], word[LONGEST_WORD + 1];
    mkdir("reverse_index.in", 0777);
    for (long number = 0; number < scaled(FILES); number++) {
        int length = sprintf(path, "reverse_index.in/%ld", number / FILES_A_DIRECTORY);
        if (number % FILES_A_DIRECTORY == 0) mkdir(path, 0777);
        sprintf(path + length, "/%ld.html", number);
        FILE *file = create(path);
        fputs("<html><body>\n", file);
        for (int link = 0; link < LINKS_A_FILE; link++) {
            if (link % 4 == 0) compose(paragraph, PARAGRAPH, 5000, &seed);
            spell(popular(&seed, targets), word);
            fprintf(file, "<p>%.*s<a href=\"/%s.html\">more</a></p>\n", PARAGRAPH, paragraph, word);
        }
        fputs("</body></html>\n", file);
        finish(file);
    }
}

static void read_file(const char *path) {
    long size;
    char *mapped = map_file(path, &size);
    File *file = *last = allocate(1, sizeof(File));
    *file = (File){strdup(path), allocate(size + 1, 1), atol(strrchr(path, '/') + 1), NULL};
    memcpy(file->text, mapped, size), file->text[size] = 0;
    CHECK(munmap(mapped, size) == 0);
    last = &file->next;
}

static void read_tree(const char *top) {
    DIR *directory = opendir(top);
    if (!directory) return read_file(top);
    for (struct dirent *entry; (entry = readdir(directory));) {
        if (entry->d_name[0] == '.') continue;
        char *path = allocate(strlen(top) + strlen(entry->d_name) + 2, 1);
        sprintf(path, "%s/%s", top, entry->d_name);
        read_tree(path);
        free(path);
    }
    closedir(directory);
}

static void find_links(File *file, Tally *links) {
    for (char *at = file->text; *at; at++) {
        if (*at != '<' || strncmp(at, "<a href=\"", 9) != 0) continue;
        char *link = at + 9;
        CHECK((at = strchr(link, '"')));
        *at = 0;
        Entry *entry = tally(links, link);
        Mention *mention = allocate(1, sizeof(Mention));
        *mention = (Mention){file->number, entry->mentions};
        entry->mentions = mention;
    }
}

static void *work(void *index) {
    for (;;) {
        pthread_mutex_lock(&lock);
        File *file = unread;
        if (file) unread = file->next;
        pthread_mutex_unlock(&lock);
        if (!file) return NULL;
        find_links(file, &tallies[(intptr_t)index]);
    }
}

int main(int argc, char **argv) {
    begin(argc, argv, generate);
    read_tree("reverse_index.in");
    tallies = zeroed(threads, sizeof(Tally));
    in_threads(threads, work);
    Tally links = merge_tallies();

    uint64_t digest = 0;
    long files = scaled(FILES), all_places = 0;
    for (Entry *entry = links.entries; entry < links.entries + links.count; entry++) {
        long places = 0, count = 0;
        for (Mention *mention = entry->mentions; mention; mention = mention->next) places += mention->place, count++;
        CHECK(count == entry->count);
        digest = fold(fold_text(digest, entry->name), places);
        all_places += places;
    }
    CHECK(all_places == LINKS_A_FILE * files * (files - 1) / 2);
    printf("%ld links in %ld files, digest %016" PRIx64 "\n", links.count, files, digest);
}
