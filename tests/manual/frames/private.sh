cat >server.c <<'END'
#include <pthread.h>
static void *peek(void *at) { return *(void **)at; }
int main(void) {
    void *local = 0;
    pthread_t thread;
    return pthread_create(&thread, 0, peek, &local) || pthread_join(thread, 0);
}
END
cc -pthread server.c -o server
ulimit -c 0
status=0
bash example 2>errors || status=$?
((status == 139))
grep 'sharing: .* needs to read domain stack' errors
grep 'violation: .* may not read domain stack' errors
