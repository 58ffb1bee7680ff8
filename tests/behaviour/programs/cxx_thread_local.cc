/* The joiner sees what the destructors of thread_local objects stored. */
#include "check.h"
#include <string>

static size_t *lengths;

struct Local {
    intptr_t index = 0;
    std::string text;
    ~Local() { lengths[index] = text.size(); }
};

static void *work(void *index) {
    thread_local Local local;
    local.index = reinterpret_cast<intptr_t>(index);
    local.text.append(100 + local.index, 'x');
    return nullptr;
}

int main() {
    lengths = static_cast<size_t *>(persistent(4 * sizeof *lengths));
    in_threads(4, work);
    for (size_t i = 0; i < 4; i++) CHECK(lengths[i] == 100 + i);
}
