build cc examples/bank.c -o bank
./bank audit
source example
[[ $(wc -c <balances.bin) == 8000 ]]
