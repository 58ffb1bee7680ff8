build cc -x c example
[[ $(./a.out && ./a.out) == $'1\n2' ]]
