# shellcheck shell=bash
# Debian's Slurm on three hosts of network.sh, with the recipes of docs/recipes.md as they are printed.
# The file `unpacked` names the folder that holds Slurm, and `standin` that of the stand-in GPUs.
hosts 3
shape_all 400mbit
hostname head
here=$PWD real=$(command -v busmark)
mount -t overlay -o "lowerdir=$(cat unpacked)/usr:/usr" none /usr
mount -t tmpfs none /usr/local/bin
mount -t tmpfs none /var/log
mkdir /var/log/busmark state
chmod +x health acceptance
export PATH=/usr/local/bin:/usr/sbin:/usr/bin

# slurmd gives its scripts no environment, so the configuration must lie at its usual place.
mkdir -p etc/slurm
cat >etc/slurm/slurm.conf <<END
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
GresTypes=gpu
TmpFS=/dev/shm
MailProg=/bin/true
ReturnToService=2
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
StateSaveLocation=$here/state
SlurmctldPidFile=$here/head.pid
SlurmctldLogFile=$here/head.log
SlurmdSpoolDir=$here/%n.spool
SlurmdPidFile=$here/%n.pid
SlurmdLogFile=$here/%n.log
HealthCheckProgram=$here/health
HealthCheckInterval=3600
HealthCheckNodeState=IDLE
Prolog=$here/health
NodeName=node[1-3] CPUs=1 Gres=gpu:8
PartitionName=all Nodes=ALL Default=YES
END
mkdir gpus
touch gpus/{0..7}
echo "Name=gpu File=$here/gpus/[0-7] Flags=no_gpu_env" >etc/slurm/gres.conf
# The hosts have no cgroup file system, which this plugin does not ask for.
echo CgroupPlugin=cgroup/v1 >etc/slurm/cgroup.conf
cp hosts etc/hosts
mount -t overlay -o "lowerdir=$here/etc:/etc" none /etc

# Each host has stand-in GPUs, of which one damages data while the file HOST.faulty exists.
cat >/usr/local/bin/busmark <<END
#!/bin/sh
links=
[ ! -e "$here/\$(hostname).faulty" ] || links='{"from": "host", "to": 0, "fault": "flips-bits"}'
export LD_LIBRARY_PATH=$(cat standin) GPU_STANDIN="{\"gpus\": 8, \"links\": [\$links]}"
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self UCX_TLS=tcp,self UCX_NET_DEVICES=eth0
unset CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES
exec $real "\$@" --size 64K --iterations 2 --only host-to-gpu,fabric
END
chmod +x /usr/local/bin/busmark

await() {
  for _ in $(seq 300); do "$@" && return; sleep 0.1; done
  tail -n 20 ./*.log >&2
  return 1
}
has_nodes() { [ "$(sinfo --noheader --Node --states "$2" --responding | wc -l)" -eq "$1" ]; }
start_nodes() { for n in 1 2 3; do mkdir -p "node$n.spool" && on "$n" slurmd -N "node$n"; done; }
stop_nodes() { kill "$(cat node1.pid)" "$(cat node2.pid)" "$(cat node3.pid)"; await sh -c '! pgrep -x slurmd >/dev/null'; }
drained() { sinfo --noheader --Node --states drain --format '%N %E' >"$1"; }

slurmctld
await sinfo >/dev/null 2>&1
start_nodes
await has_nodes 3 idle
drained drained-at-first

launch() { record "$1" srun --nodes 3 --mpi="$2" busmark check --format json --timeout 20; }
launch pmi2 pmi2
launch none none
BUSMARK_TOKEN='' launch no-token none

sends_at 3 50mbit
record acceptance sbatch --nodes 3 --output acceptance.log --parsable acceptance
await sh -c "! squeue --noheader | grep -q ."
sends_at 3 400mbit

# A restart must leave a node alone while it runs a job, and drain the bad one of the others.
sbatch --nodelist node1 --output /dev/null --wrap "touch $here/started; sleep 200" >/dev/null
await test -e started
touch node1.faulty node2.faulty
stop_nodes
start_nodes
await has_nodes 1 drain
await sh -c '! pgrep -x health >/dev/null'
drained drained-by-health-check

touch node3.faulty
sbatch --nodelist node3 --output /dev/null --wrap "touch $here/ran-on-a-bad-node" >/dev/null
await has_nodes 2 drain
drained drained-by-prolog
