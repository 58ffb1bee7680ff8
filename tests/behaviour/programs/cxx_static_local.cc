// A thread that owns the page sees what a static local's constructor stored before its last unlock.
#include "check.h"

static long *numbers;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static long &answer() {
    static long *place = [] {
        numbers[1] = 42;
        OK(pthread_mutex_lock(&lock) || pthread_mutex_unlock(&lock));
        return &numbers[1];
    }();
    return *place;
}

static void *read_later(void *unused) {
    numbers[0] = 1;
    reach(1), await(2);
    CHECK(answer() == 42);
    return unused;
}

int main() {
    numbers = static_cast<long *>(persistent(2 * sizeof(long)));
    pthread_t reader = start(read_later, nullptr);
    await(1), answer(), reach(2);
    join(reader);
}
