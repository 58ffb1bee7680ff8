// Keeps objects with hidden pointers to code, and prints what they give. Built with -DPLUGIN, it is
// the plugin that makes one of them. With -DVERSION=n it is another build.
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <nvthreads.hpp>

#ifndef VERSION
#define VERSION 1
#endif

struct Shape {
    virtual ~Shape() = default;
    virtual long sides() const = 0;
};

#ifdef PLUGIN
struct Hexagon : Shape {
    long sides() const override { return 6; }
};

extern "C" void make(std::shared_ptr<Shape> *shape) { *shape = nvthreads::make_shared<Hexagon>(); }
#else
struct Square : Shape {
    long sides() const override { return 4 * VERSION; }
};

struct Objects {
    std::mutex lock;
    std::shared_ptr<long> runs;
    std::shared_ptr<Shape> shape;
    std::function<long(long)> twice = [](long value) { return 2 * value; };
    size_t (*length)(const char *, const char *) = strspn;
    // Within the code, but no function starts there.
    uintptr_t number = 0, its_complement = ~uintptr_t(0);
};

struct Containers {
    nvthreads::map<nvthreads::string, nvthreads::vector<long>> lists;
    nvthreads::unordered_map<nvthreads::string, long> counts;
};

static void use_objects(const char *how) {
    Objects &all = nvthreads::root<Objects>("objects");
    std::lock_guard<std::mutex> section(all.lock);
    all.runs = nvthreads::make_shared<long>(all.runs ? *all.runs + 1 : 1);
    if (!all.shape && strcmp(how, "plugin") == 0)
        reinterpret_cast<void (*)(std::shared_ptr<Shape> *)>(dlsym(dlopen("./plugin", RTLD_NOW), "make"))(&all.shape);
    if (!all.shape) all.shape = nvthreads::make_shared<Square>();
    if (all.number != ~all.its_complement) abort();
    all.its_complement = ~(all.number = reinterpret_cast<uintptr_t>(use_objects) + 1);
    printf("%ld %ld %ld %zu\n", *all.runs, all.shape->sides(), all.twice(21), all.length("aab", "a"));
}

static void use_containers() {
    Containers &all = nvthreads::root<Containers>("containers");
    const nvthreads::string key(100, 'k');
    for (long i = 0; i < 1000; i++) all.lists[key].push_back(++all.counts[key]);
    printf("%zu %ld\n", all.lists[key].size(), all.lists[key].back());
}

int main(int argc, char **argv) try {
    setbuf(stdout, nullptr);
    if (strcmp(argv[1], "containers") == 0) use_containers();
    else if (strcmp(argv[1], "mistyped") == 0) nvthreads::root<std::array<char, sizeof(Containers)>>("containers");
    else use_objects(argv[1]);
    if (argc > 2) nvcheckpoint(), raise(SIGKILL);
} catch (const nvthreads::error &error) {
    return fprintf(stderr, "%s\n", error.what()), 3;
}
#endif
