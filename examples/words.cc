// Counts words in a std::map that persists from run to run. No file is counted twice or in part.
//
//     c++ -O2 examples/words.cc -o words $(pkg-config --cflags --libs nvthreads)
//     nvthreads run --persist heap --store words.store -- ./words FILE...
//
// In heap mode all that `new` makes is persistent, so the standard containers need no allocator of
// their own. One named object keeps them alive.
#include <err.h>
#include <nvthreads.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

struct Index {
    std::mutex lock;
    std::set<std::string> files;
    std::map<std::string, long> counts;
};

static Index &find_or_make_index() {
    auto root = static_cast<Index **>(nvmalloc(sizeof(Index *), "words"));
    if (!root) errx(1, "%s", nvthreads_errmsg());
    // Only in heap mode is a block from malloc an object of the store.
    if (nvfree(std::malloc(1)) != 0) errx(2, "run me with nvthreads run --persist heap");
    if (!*root) *root = new Index;
    return **root;
}

static void add_file(Index &index, const char *path) {
    std::ifstream file(path);
    std::map<std::string, long> counts;
    for (std::string word; file >> word;) counts[word]++;
    if (!file.eof()) err(1, "%s", path);

    std::lock_guard<std::mutex> section(index.lock);
    if (!index.files.insert(std::filesystem::canonical(path)).second) return;
    for (const auto &[word, count] : counts) index.counts[word] += count;
}

int main(int argc, char **argv) {
    Index &index = find_or_make_index();

    // On the stack, which threads share as ever. An atomic in the heap would not work.
    std::atomic<int> next{1};
    auto work = [&] {
        for (int i; (i = next++) < argc;) add_file(index, argv[i]);
    };
    std::thread other(work);
    work();
    other.join();

    std::vector<std::pair<long, std::string>> ranking;
    for (const auto &[word, count] : index.counts) ranking.emplace_back(count, word);
    std::sort(ranking.rbegin(), ranking.rend());
    ranking.resize(std::min<size_t>(ranking.size(), 10));
    std::cout << index.counts.size() << " different words in " << index.files.size() << " files\n";
    for (const auto &[count, word] : ranking) std::cout << count << ' ' << word << '\n';
}
