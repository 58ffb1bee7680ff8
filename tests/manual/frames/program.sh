rm -r ~/.local
PATH=$(dirname "$NV"):$PATH PKG_CONFIG_PATH=
{ echo '#define ROOTED'; cat job.c; } >program.c
source example
touch go
[[ $(NVTHREADS_PERSIST=heap ./a.out) == $(NVTHREADS_PERSIST=heap ./a.out) ]]
nvthreads inspect .nvthreads/a.out | grep ' list$'
