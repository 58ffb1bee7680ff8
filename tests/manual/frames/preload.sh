cp "$(type -P true)" simulate
source example
nvthreads inspect .nvthreads/simulate-* | grep process
