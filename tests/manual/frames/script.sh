# The first run is killed once a commit has followed the first year.
need xz
sed -n '/^\$ cat/,/^\$ /{/^\$ /!p}' example >pack.sh
for year in 2023 2024 2025; do
  mkdir -p logs/$year
  head -c 1500000 /dev/urandom | base64 | tee $year.expected >logs/$year/log
done
mapfile -t commands < <(sed -n 's/^\$ \(nvthreads\)/\1/p' example)
mkfifo lines
env ${commands[0]} >lines &
exec {lines}<lines
read -r -u $lines
nvthreads commit .nvthreads/* || :
kill -9 %% || :
wait $! || :
exec {lines}<&-
if [[ $(nvthreads inspect .nvthreads/*) == *crashed* ]]; then ${commands[1]} | cat; fi
for year in 2023 2024 2025; do tar -xOf $year.tar.xz | cmp - $year.expected; done
rmdir logs
