/* Threads of the C++ library fill containers, through each of its ways to synchronize. */
#include "check.h"
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

struct Shared {
    std::mutex lock;
    std::condition_variable changed;
    std::once_flag once;
    std::deque<std::string> queue;
    std::map<std::string, int> counts;
    std::string prefix;
};

static const std::vector<int> &table() {
    static const std::vector<int> built(5000, 1);
    return built;
}

static void consume(Shared &shared) {
    std::call_once(shared.once, [&] { shared.prefix = std::string(100, 'p'); });
    for (int i = 0; i < 500; i++) {
        int step = table()[i * 10];
        std::unique_lock<std::mutex> held(shared.lock);
        while (shared.queue.empty()) shared.changed.wait_for(held, std::chrono::seconds(60));
        shared.counts[shared.prefix + shared.queue.front()] += step;
        shared.queue.pop_front();
    }
}

int main() {
    auto shared = std::make_unique<Shared>();
    std::vector<std::thread> threads;
    for (int i = 0; i < 4; i++) threads.emplace_back(consume, std::ref(*shared));
    for (int i = 0; i < 2000; i++) {
        std::lock_guard<std::mutex> held(shared->lock);
        shared->queue.push_back(std::to_string(i % 100));
        shared->changed.notify_one();
    }
    for (auto &thread : threads) thread.join();
    CHECK(shared->counts.size() == 100);
    for (auto &[key, count] : shared->counts) CHECK(key.size() > 100 && count == 20);
}
