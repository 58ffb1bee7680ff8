/* A std::future waits on a futex in the heap. */
#include "check.h"
#include <future>

int main() {
    std::promise<int> promise;
    std::future<int> future = promise.get_future();
    std::thread thread([&] {
        usleep(300000);
        promise.set_value(42);
    });
    CHECK(future.get() == 42);
    thread.join();
}
