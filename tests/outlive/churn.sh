#!/bin/bash
# Does $1 rounds of all kinds of work on files in `files`, each of which depends on the one before.
# While ~/hold exists, it waits before the last round.
set -e
here=$PWD/files
mkdir -p "$here/empty"
exec 3>>"$here/log"
seq 30000 >"$here/table"
state=0
for round in $(seq "$1"); do
  echo "round $round" >&2
  while ((round == $1)) && [[ -e ~/hold ]]; do sleep 0.02; done
  state=$({ echo "$state"; cat "$here"/{table,log}; find "$here" -printf '%P\n' | sort; } | cksum)
  echo "$round $state" >&3
  echo "$state" | dd of="$here/table" bs=1 seek=$((round * 7919 % 150000)) conv=notrunc status=none
  mkdir "$here/new"
  seq "$round" 9000 >"$here/new/numbers"
  ln "$here/new/numbers" "$here/new/twin"
  ln -s numbers "$here/new/link"
  chmod 500 "$here/new/numbers"
  mv "$here/new" "$here/dir$round"
  rm -rf "$here/dir$((round - 3))"
  echo "$state" >"$here/last"
  echo "$state"
  sleep 0.02
done
