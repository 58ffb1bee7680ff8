/* A thread starts other programs in every way while another commits. */
#include "check.h"
#include <spawn.h>

static void *launch(void *unused) {
    char *script = strcpy(persistent(16), "exit 4"), line[16];
    char *arguments[] = {"sh", "-c", script, NULL};
    int status = system(script);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 4);

    FILE *pipe = popen("echo piped | sort", "r");
    CHECK(fgets(line, sizeof line, pipe) && strcmp(line, "piped\n") == 0);
    OK(pclose(pipe));

    pid_t child;
    OK(posix_spawnp(&child, "sh", NULL, NULL, arguments, environ));
    CHECK(exit_code_of(child) == 4);
    CHECK(posix_spawn(&child, "/no/such/program", NULL, NULL, arguments, environ) == ENOENT);

    if ((child = vfork()) == 0) _exit(execv("/bin/sh", arguments));
    CHECK(exit_code_of(child) == 4);
    return unused;
}

int main(void) {
    struct committer committer;
    start_committer(&committer);
    in_threads(1, launch);
    stop_committer(&committer);
}
