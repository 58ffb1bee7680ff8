# The first run is killed after a commit. One that ends before that has its output removed.
need xz
head -c 2000000 /dev/urandom | base64 >big.tar
export NVTHREADS_SYNC=20ms
has_committed() { command nvthreads inspect .nvthreads/* --json 2>/dev/null | grep '"commits": [1-9]' >/dev/null; }
nvthreads() {
  [[ ! -e .nvthreads ]] || { command nvthreads "$@"; return; }
  env nvthreads "$@" &
  while kill -0 %% && ! has_committed; do sleep 0.01; done
  kill -9 %% || :
  wait $! || :
  [[ $(command nvthreads inspect .nvthreads/*) == *crashed* ]] || rm -f big.tar.xz
}
if grep -q '^\$ ' example; then sed -n 's/^\$ //p' example >commands; else cp example commands; fi
source commands
xz -dc big.tar.xz | cmp - big.tar
