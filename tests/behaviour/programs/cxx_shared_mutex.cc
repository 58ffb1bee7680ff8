/* Readers of a shared_mutex see a vector whole while writers grow it. */
#include "check.h"
#include <mutex>
#include <numeric>
#include <shared_mutex>
#include <vector>

static struct Shared {
    std::shared_mutex lock;
    std::vector<int> ones;
    long sum = 0;
} *shared;

static void *work(void *index) {
    for (int i = 0; i < 1000; i++) {
        if (reinterpret_cast<intptr_t>(index) % 2) {
            std::unique_lock<std::shared_mutex> held(shared->lock);
            shared->ones.push_back(1);
            shared->sum++;
        } else {
            std::shared_lock<std::shared_mutex> held(shared->lock);
            CHECK(std::accumulate(shared->ones.begin(), shared->ones.end(), 0) == shared->sum);
        }
    }
    return nullptr;
}

int main() {
    shared = new (persistent(sizeof(Shared))) Shared;
    in_threads(4, work);
    CHECK(shared->sum == 2000);
}
