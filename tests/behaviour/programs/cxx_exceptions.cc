/* Exceptions unwind through guards and once routines, and pass from thread to thread. */
#include "check.h"
#include <mutex>
#include <stdexcept>
#include <thread>

int main() {
    static std::mutex lock;
    static std::once_flag once;
    int *count = static_cast<int *>(persistent(sizeof(int)));
    std::exception_ptr caught[3];
    std::thread threads[3];
    for (int i = 0; i < 3; i++)
        threads[i] = std::thread([&, i] {
            for (int round = 0; round < 100; round++) try {
                    std::lock_guard<std::mutex> held(lock);
                    ++*count;
                    std::call_once(once, [] { throw std::runtime_error(std::string(50, 'x')); });
                } catch (...) {
                    caught[i] = std::current_exception();
                }
        });
    for (int i = 0; i < 3; i++) try {
            threads[i].join();
            std::rethrow_exception(caught[i]);
        } catch (const std::runtime_error &error) {
            CHECK(error.what() == std::string(50, 'x'));
        }
    CHECK(*count == 300);
    try {
        volatile size_t huge = SIZE_MAX / 4;
        printf("%p\n", operator new(huge));
    } catch (const std::bad_alloc &) {
        puts("bad_alloc");
    }
}
