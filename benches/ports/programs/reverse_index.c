/* Finds, for each link in a tree of HTML files, the pages that have it. The main thread reads all
 * files into the heap. The workers take one page at a time under a lock, so there is a section for
 * each page, and in each they shift many pages of a sorted array. */
#include "port.h"

#include "tally.h"
#include "words.h"
#include <dirent.h>

enum { FILES = 11000, FILES_A_DIRECTORY = 200, PAGES_A_FILE = 10, LINKS_A_PAGE = 4, PARAGRAPH = 300 };

typedef struct Page {
    char *text;
    long number;
    struct Page *next;
} Page;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Page *unread;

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
        for (int page = 0; page < PAGES_A_FILE; page++) {
            compose(paragraph, PARAGRAPH, 5000, &seed);
            fputs("<html><body>\n", file);
            for (int link = 0; link < LINKS_A_PAGE; link++) {
                spell(popular(&seed, targets), word);
                fprintf(file, "<p>%.*s<a href=\"/%s.html\">more</a></p>\n", PARAGRAPH, paragraph, word);
            }
            fputs("</body></html>\f", file);
        }
        finish(file);
    }
}

static void read_file(const char *path, long size, long number) {
    char *text = allocate(size + 1, 1);
    int file = open(path, O_RDONLY);
    CHECK(file >= 0 && read(file, text, size) == size && close(file) == 0);
    text[size] = 0;
    number *= PAGES_A_FILE;
    for (char *end; (end = strchr(text, '\f')); text = end + 1) {
        Page *page = allocate(1, sizeof(Page));
        *end = 0;
        *page = (Page){text, number++, unread};
        unread = page;
    }
}

static void read_tree(const char *top) {
    DIR *directory = opendir(top);
    CHECK(directory);
    for (struct dirent *entry; (entry = readdir(directory));) {
        char path[512];
        struct stat status;
        if (entry->d_name[0] == '.') continue;
        snprintf(path, sizeof path, "%s/%s", top, entry->d_name);
        CHECK(stat(path, &status) == 0);
        if (S_ISDIR(status.st_mode)) read_tree(path);
        else read_file(path, status.st_size, atol(entry->d_name));
    }
    closedir(directory);
}

static void find_links(Page *page, Tally *links) {
    for (char *at = page->text; *at; at++) {
        if (*at != '<' || strncmp(at, "<a href=\"", 9) != 0) continue;
        char *link = at + 9;
        CHECK((at = strchr(link, '"')));
        *at = 0;
        Entry *entry = tally(links, link);
        Mention *mention = allocate(1, sizeof(Mention));
        *mention = (Mention){page->number, entry->mentions};
        entry->mentions = mention;
    }
}

static void *work(void *index) {
    for (;;) {
        pthread_mutex_lock(&lock);
        Page *page = unread;
        if (page) unread = page->next;
        pthread_mutex_unlock(&lock);
        if (!page) return NULL;
        find_links(page, &tallies[(intptr_t)index]);
    }
}

int main(int argc, char **argv) {
    begin(argc, argv, generate);
    read_tree("reverse_index.in");
    tallies = zeroed(threads, sizeof(Tally));
    in_threads(threads, work);
    Tally links = merge_tallies();

    uint64_t digest = 0;
    long pages = scaled(FILES) * PAGES_A_FILE, all_places = 0;
    for (Entry *entry = links.entries; entry < links.entries + links.count; entry++) {
        long places = 0, count = 0;
        for (Mention *mention = entry->mentions; mention; mention = mention->next) places += mention->place, count++;
        CHECK(count == entry->count);
        digest = fold(fold_text(digest, entry->name), places);
        all_places += places;
    }
    CHECK(all_places == LINKS_A_PAGE * pages * (pages - 1) / 2);
    printf("%ld links in %ld pages, digest %016" PRIx64 "\n", links.count, pages, digest);
}
