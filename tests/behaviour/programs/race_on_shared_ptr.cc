/* Two threads copy one shared_ptr, whose count is an atomic in the heap. */
#include "check.h"
#include <memory>

static std::shared_ptr<int> original, copies[2];

static void *copy(void *index) {
    await(1);
    copies[index != nullptr] = original;
    __atomic_add_fetch(&current_step, 1, __ATOMIC_SEQ_CST);
    await(3);
    return nullptr;
}

int main() {
    original = std::make_shared<int>(1);
    pthread_t first = start(copy, nullptr), second = start(copy, &original);
    reach(1);
    join(first), join(second);
    CHECK(original.use_count() == 3);
}
