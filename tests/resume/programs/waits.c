/* Threads wait for two seconds in every way. None may end early, fail, or wait for ever.
 * The first thread exits meanwhile. The process ends once the file "again" is there too. */
#include "steps.h"
#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

enum { WAYS = 10, BYTES = 1 << 20 };

static struct timespec deadline(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    time.tv_sec += 2;
    return time;
}

static void *wait_in(void *way) {
    double began = seconds(CLOCK_MONOTONIC);
    struct timespec span = {2, 0}, end = deadline();
    struct timeval timeout = {2, 0};
    sem_t never;
    sigset_t none;
    uint64_t ticks;
    int fds[2];
    switch ((long)way) {
    case 0: CHECK(nanosleep(&span, NULL) == 0); break;
    case 1: CHECK(sleep(2) == 0); break;
    case 2: CHECK(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == 0); break;
    case 3: CHECK(poll(NULL, 0, 2000) == 0); break;
    case 4: CHECK(select(0, NULL, NULL, NULL, &timeout) == 0); break;
    case 5: CHECK(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 2000) == 0); break;
    case 6:
        CHECK(sem_init(&never, 0, 0) == 0);
        CHECK(sem_clockwait(&never, CLOCK_MONOTONIC, &end) == -1 && errno == ETIMEDOUT);
        break;
    case 7:
        sigemptyset(&none);
        CHECK(sigtimedwait(&none, NULL, &span) == -1 && errno == EAGAIN);
        break;
    case 8:
        fds[0] = timerfd_create(CLOCK_MONOTONIC, 0);
        CHECK(timerfd_settime(fds[0], TFD_TIMER_ABSTIME, &(struct itimerspec){{0, 0}, end}, NULL) == 0);
        CHECK(read(fds[0], &ticks, 8) == 8);
        break;
    default:
        fds[0] = socket(AF_UNIX, SOCK_DGRAM, 0);
        CHECK(setsockopt(fds[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0);
        CHECK(read(fds[0], &ticks, 8) == -1 && errno == EAGAIN);
    }
    CHECK(seconds(CLOCK_MONOTONIC) - began > 1.9);
    return NULL;
}

static unsigned char sent[BYTES];
static pthread_t waiters[WAYS];
static int ends[2];

static void *write_all_at_once(void *unused) {
    CHECK(write(ends[1], sent, BYTES) == BYTES);
    return unused;
}

static void *finish(void *unused) {
    for (int way = 0; way < WAYS; way++)
        CHECK(pthread_join(waiters[way], NULL) == 0);
    pthread_t again;
    CHECK(pthread_create(&again, NULL, wait_in, (void *)2) == 0);
    FILE *reader = fdopen(ends[0], "r");
    for (int i = 0; i < BYTES; i++)
        CHECK(getc(reader) == sent[i]);
    CHECK(pthread_join(again, NULL) == 0);
    while (!exists("again"))
        usleep(2000);
    puts("all waits ended");
    return unused;
}

int main(void) {
    pthread_t other;
    uint64_t state = 1;
    for (int i = 0; i < BYTES; i++)
        sent[i] = (unsigned char)next_random(&state);
    CHECK(pipe(ends) == 0 && pthread_create(&other, NULL, write_all_at_once, NULL) == 0);
    for (long way = 0; way < WAYS; way++)
        CHECK(pthread_create(&waiters[way], NULL, wait_in, (void *)way) == 0);
    CHECK(pthread_create(&other, NULL, finish, NULL) == 0);
    fputs("waiting\n", stderr);
    pthread_exit(NULL);
}
