/* Counts in the file "partial" until the file "again" appears. If asked to end, it removes the file,
 * says how many signals it got, and exits 0. Its argument says how it takes them. */
#include "steps.h"
#include <sys/signalfd.h>

static _Atomic int asked;
static sigset_t endings;

static void handle(int signal) {
    (void)signal;
    asked++;
}

static void *take(void *by_descriptor) {
    struct signalfd_siginfo info;
    for (int signal, fd = by_descriptor ? signalfd(-1, &endings, 0) : -1;; asked++)
        CHECK(by_descriptor ? read(fd, &info, sizeof info) > 0 : sigwait(&endings, &signal) == 0);
    return NULL;
}

int main(int count, char **words) {
    static const int signals[] = {SIGTERM, SIGINT, SIGHUP};
    pthread_t taker;
    CHECK(count == 2);
    for (int i = 0; i < 3; i++) {
        signal(signals[i], handle);
        sigaddset(&endings, signals[i]);
    }
    if (strcmp(words[1], "handler") != 0) {
        CHECK(sigprocmask(SIG_BLOCK, &endings, NULL) == 0);
        CHECK(pthread_create(&taker, NULL, take, strcmp(words[1], "signalfd") ? NULL : &taker) == 0);
    }
    FILE *partial = fopen("partial", "wx");
    CHECK(partial && fputs("first\n", partial) >= 0 && fflush(partial) == 0);
    fputs("started\n", stderr);
    while (!exists("again") && !asked)
        usleep(1000);
    if (asked) {
        CHECK(unlink("partial") == 0);
        usleep(300000);
        printf("asked %d times\n", asked);
        return 0;
    }
    CHECK(fputs("second\n", partial) >= 0 && fclose(partial) == 0 && rename("partial", "whole") == 0);
}
