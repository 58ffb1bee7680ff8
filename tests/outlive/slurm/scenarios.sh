#!/bin/bash
# Runs the scenario that its argument names, in an empty directory, with the recipes of the manual.
# shellcheck disable=SC2016,SC2317  # Jobs expand their own variables, and `await` calls functions.
set -euo pipefail
here=$(dirname "$0")
PATH=$PATH:/usr/sbin
# shellcheck source=tests/outlive/slurm/cluster.sh
source "$here/cluster.sh"
trap '(($? == 0)) || { squeue; tail -n 15 slurm-*.out cluster/*.log; } >&2' EXIT

# Writes the recipe with this job name to the file `recipe`.
recipe() {
  awk -v name="--job-name=$1 " 'BEGIN { RS = "```" } index($0, name) { sub(/^[^\n]*\n/, ""); print }' \
    "$here/../../../docs/slurm.md" >recipe
}
job() { printf '#!/bin/bash\nset -e\n%s\n' "$1" >job; chmod +x job; }
count() { cat slurm-*.out 2>/dev/null | grep -c "$1" || true; }
has_said() { (($(count "$2") >= $1)); }
node_of() { squeue -h -j "$1" -o %N; }
is_over() { [[ -z $(squeue -h -p usual) ]]; }
has_completed() { await is_over; [[ $(scontrol show job "$1") == *JobState=COMPLETED* ]]; }

# Has an urgent job take the node of job $1, and waits until that has resumed on the other.
preempt() {
  local node resumes
  node=$(node_of "$1") resumes=$(count resuming)
  urgent=$(sbatch --parsable -p urgent -w "$node" --exclusive -o /dev/null --wrap 'sleep 1000')
  await has_said $((resumes + 1)) resuming
  [[ $(node_of "$1") == n[12] && $(node_of "$1") != "$node" ]]
  has_said 1 'committed and stopped'
}

pipeline() {
  recipe requeued
  job 'part() { seq $1 3 90000; echo "part $1" >&2; until [[ -e go$1 ]]; do sleep 0.1; done; }
    { part 1; part 2; part 3; } | sort -n | gzip >result.gz'
  id=$(sbatch --parsable recipe)
  await has_said 1 'part 1'
  preempt "$id"
  scancel "$urgent"
  touch go1
  await has_said 1 'part 2'

  # The node fails: its daemons and the job are gone at once.
  nvthreads commit .nvthreads/*
  node=$(node_of "$id") run=$(nvthreads inspect .nvthreads/* | awk '$1 == "pid" { print $2 }')
  kill -KILL "$(<"cluster/$node.pid")" "$(awk '$1 == "PPid:" { print $2 }' "/proc/$run/status")" "$run"
  scontrol update NodeName="$node" State=DOWN Reason=failed
  await has_said 2 resuming
  [[ $(node_of "$id") != "$node" ]]
  touch go2 go3
  has_completed "$id"
  seq 90000 | cmp - <(zcat result.gz)
  (($(count 'part [12]') == 2))
}

mpi() {
  recipe mpi
  sed -i 's/mpirun/mpirun.mpich/' recipe
  mpicc.mpich -Wall -Wextra -Werror "$here/halves.c" -o job
  touch go
  mpirun.mpich -np 2 ./job 2>/dev/null
  mv sums expected
  rm go
  id=$(sbatch --parsable recipe)
  await has_said 1 halfway
  preempt "$id"
  touch go
  has_completed "$id"
  cmp sums expected
  (($(count halfway) == 1))
}

# The shortest limit that Slurm knows is a minute.
long() {
  recipe long
  sed -i 's/4:00:00/0:01:00/; s/3:50:00/0:00:52/' recipe
  job 'for i in $(seq 180); do sleep 1; echo $i >>result; done'
  id=$(sbatch --parsable recipe)
  PATIENCE=360 has_completed "$id"
  seq 180 | cmp - result
  has_said 3 resuming
  (($(count 'TIME LIMIT') == 0))
}

# Task 1 finishes at once. The others are killed, and then all are submitted again.
tasks() {
  for kind in array tasks; do
    rm -rf slurm-*.out go result.* .nvthreads
    recipe $kind
    job 'n=${SLURM_ARRAY_TASK_ID:-$((SLURM_PROCID + 1))}; echo "$n began" >>result.$n; echo waiting
      until [[ -e go || $n == 1 ]]; do sleep 0.1; done; echo "$n ended" >>result.$n'
    id=$(sbatch --parsable recipe)
    await has_said 3 waiting
    await eval 'nvthreads list | grep -q " finished "'
    if [[ $kind == array ]]; then
      for store in $(nvthreads list | awk '$2 == "running" { print $1 }'); do nvthreads commit "$store"; done
      scancel --full --signal=KILL "$id"
    else
      scancel "$id"
    fi
    await is_over
    touch go
    has_completed "$(sbatch --parsable recipe)"
    for n in 1 2 3; do [[ $(<result.$n) == "$n began"$'\n'"$n ended" ]]; done
    (($(count resuming) == 2 && $(count skipping) == 1 && $(count waiting) == 3))
  done
}

scratch() {
  recipe scratch
  export TMPDIR=$PWD/local
  mkdir local
  job 'echo a >>"$PWD/result"; echo halfway; until [[ -e ~/go ]]; do sleep 0.1; done; echo b >>"$PWD/result"'
  id=$(sbatch --parsable recipe)
  await has_said 1 halfway
  first=$(echo local/*)
  preempt "$id"
  rm -r "$first"
  touch go
  has_completed "$id"
  [[ $(<result) == $'a\nb' && ! -e $first ]]
}

start_cluster
"$1"
