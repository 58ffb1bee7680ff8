#!/bin/bash
# Pipelines, subshells, background jobs, named pipes and traps.
set -euo pipefail
trap 'echo "left with $?"' EXIT
trap 'echo signalled' USR1
mkfifo fifo
for round in $(seq "$1"); do
  (sleep 0.02; seq "$round" 20000 > "part.$round"; exit 3) &
  background=$!
  seq 9000 > fifo &
  paste <(seq 9000 | rev) fifo | sort -n | { sleep 0.01; md5sum; }
  kill -USR1 $$
  wait "$background" || echo "status $?"
  echo "$(timeout 1h tail -n 2 "part.$round" | tr '\n' ' ')of $round" >> log
  rm -f "part.$((round - 1))"
  wait
done
