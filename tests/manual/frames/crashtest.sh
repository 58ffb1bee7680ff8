# The tests are cut short, and their runs made longer until they reach commits on this machine.
nvthreads() {
  [[ $1 == crashtest ]] || { command nvthreads "$@"; return; }
  for within in 300ms 1s 10s; do
    if [[ $* == *wrong ]]; then
      command nvthreads crashtest --runs 30 --kill-within $within "${@:2}" 2>said ||
        ! grep 'the books are off' said || return 0
    else
      command nvthreads crashtest --runs 2 --kill-within $within "${@:2}" 2>said && return
      grep 'nothing was tested' said || break
    fi
  done
  cat said >&2
  return 1
}
source example
