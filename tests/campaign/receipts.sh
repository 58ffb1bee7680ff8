#!/usr/bin/env bash
# What the parts that run churn share.
set -euo pipefail
tools=$(dirname "$0")
# shellcheck disable=SC2034
media=(named heap shared file process tree mirror pools)
declare -A durable=()

fail() { echo "$*"; exit 1; }

# usage: take MEDIUM LINE
# Notes a line that churn printed. No number may be below one that it printed before, in any run.
take() {
  local usual='^nvthreads: (resuming |[a-z ]+: +[0-9]+%$|rolled back |fetched |what .* set aside |the mirror .* no commit yet)'
  [[ ! $2 =~ $usual ]] || return 0
  [[ $2 =~ ^[0-9]+$ ]] || fail "$1: $2"
  (($2 >= ${durable[$1]:-0})) || fail "$1: only $2 of ${durable[$1]} durable steps came back"
  durable[$1]=$2
}

# usage: check MEDIUM
check() {
  if [[ $1 == pools ]]; then
    PMO_HOME=pools/pools "$tools/bin/nvthreads" pool check plain >/dev/null
  else
    "$tools/bin/nvthreads" check "$1/store" >/dev/null
  fi
}
