#!/bin/bash
# Starts a Slurm with the nodes n1 and n2 on loopback, in the directory `cluster`. The caller is the
# first process of a pid namespace, so the daemons end with it.

start_cluster() {
  local top=$PWD/cluster host node
  host=$(hostname -s)
  ip link set lo up
  # With only 127.0.0.1, the resolver takes it that there is no IPv4.
  ip address add 127.0.0.2/8 dev lo
  mkdir -p "$top"/{state,n1,n2}
  chmod 755 . "$top"
  (umask 077; head -c 128 /dev/urandom >"$top/key")
  export SLURM_CONF=$top/slurm.conf
  cat >"$SLURM_CONF" <<END
ClusterName=nvthreads
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
# A requeued job waits until its old credential has expired.
AuthInfo=socket=$top/munge,cred_expire=5
StateSaveLocation=$top/state
SlurmdSpoolDir=$top/%n
SlurmctldPidFile=$top/controller.pid
SlurmdPidFile=$top/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=n1 NodeHostname=$host NodeAddr=127.0.0.1 Port=7001 CPUs=2
NodeName=n2 NodeHostname=$host NodeAddr=127.0.0.1 Port=7002 CPUs=2
PartitionName=usual Nodes=n1,n2 Default=YES PriorityTier=1
PartitionName=urgent Nodes=n1,n2 PriorityTier=2 PreemptMode=OFF
END
  munged --foreground --force --key-file="$top/key" --socket="$top/munge" \
    --pid-file="$top/munge.pid" --seed-file="$top/seed" &>"$top/munge.log" &
  await test -S "$top/munge"
  slurmctld -D &>"$top/controller.log" &
  for node in n1 n2; do slurmd -D -N $node &>"$top/$node.log" & done
  await is_up
}

is_up() { [[ $(sinfo -h -p usual -o '%D %t' 2>/dev/null) == '2 idle' ]]; }

# Waits until a command succeeds, for $PATIENCE seconds at most.
await() {
  local end=$((SECONDS + ${PATIENCE:-120}))
  until "$@"; do
    ((SECONDS < end)) || { echo "timed out: $*" >&2; return 1; }
    sleep 0.3
  done
}
