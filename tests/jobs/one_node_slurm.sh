#!/bin/bash
# Runs cluster_configs/slurm.yaml on a real one-node Slurm. Not part of the test suite.
# As root, from the project's root, with the project's environment active:
#   apt-get install --no-install-recommends slurmctld slurmd slurm-client munge iproute2
#   tests/jobs/one_node_slurm.sh
# Everything runs in namespaces of its own, whose only network is loopback and whose processes end with the script.
set -euo pipefail
if [ "${1:-}" != inside ]; then
    exec unshare --net --uts --pid --mount-proc --fork --kill-child "$0" inside
fi
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # Slurm resolves no IPv4 address on a machine that has only 127.0.0.1
hostname localhost
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
mkdir "$work/state" "$work/spool" "$work/home"

mungekey --create --keyfile "$work/munge.key"
munged --force --key-file "$work/munge.key" --socket "$work/munge.socket" --pid-file "$work/munge.pid" \
    --log-file "$work/munge.log" --seed-file "$work/munge.seed"
export SLURM_CONF=$work/slurm.conf HOME=$work/home
cat >"$SLURM_CONF" <<CONF
ClusterName=one
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
SlurmctldLogFile=$work/slurmctld.log
SlurmdLogFile=$work/slurmd.log
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=all Nodes=localhost Default=YES State=UP
CONF
slurmctld
slurmd

eventually() {
    local deadline=$((SECONDS + ${PATIENCE:-30}))
    until "$@"; do
        [ $SECONDS -lt $deadline ] || { echo "FAILED: $*" >&2; tail "$work"/*.log >&2; exit 1; }
        sleep 0.2
    done
}
node_is_idle() { [ "$(sinfo --noheader --format %t)" = idle ]; }
queue_is_empty() { [ -z "$(squeue --noheader)" ]; }
a_job_is_running() { [ -n "$(squeue --noheader --states RUNNING)" ]; }
ends_with() { local status=0; "${@:2}" || status=$?; [ "$status" = "$1" ]; }
config_with() { { cat cluster_configs/slurm.yaml; printf '%s\n' "interface: lo" "$@"; } >"$work/slurm.yaml"; }
summarize=(gum-dask summarize examples/ratings.csv -k 4 -l 3)
eventually node_is_idle

echo "== The result equals that of threads, over TLS, and the jobs are cancelled"
config_with
"${summarize[@]}" --quiet --out "$work/threads" --out-format csv >/dev/null
"${summarize[@]}" --cluster "$work/slurm.yaml" --out "$work/slurm" --out-format csv 2>&1 >/dev/null | tee "$work/log"
diff -r "$work/threads/members" "$work/slurm/members"
grep -q "at tls://" "$work/log"
eventually queue_is_empty

echo "== Bad input cancels the jobs"
ends_with 2 gum-dask summarize examples/ratings.csv -k 4 -l 999 --cluster "$work/slurm.yaml"
eventually queue_is_empty

echo "== SIGTERM cancels the jobs"
"${summarize[@]}" --cluster "$work/slurm.yaml" >/dev/null &
eventually a_job_is_running
kill -TERM $!
ends_with 143 wait $!
eventually queue_is_empty

echo "== Jobs that never start are given up and cancelled"
config_with 'directives: ["--hold"]'
sed -i 's/^wait_seconds:.*/wait_seconds: 3/' "$work/slurm.yaml"
ends_with 2 "${summarize[@]}" --cluster "$work/slurm.yaml"
eventually queue_is_empty

echo "== A job that Slurm refuses is an error at once"
config_with "partition: absent"
ends_with 2 timeout 30 "${summarize[@]}" --cluster "$work/slurm.yaml"

echo "== Jobs that reach their walltime are replaced"
config_with
sed -i 's/^walltime:.*/walltime: "00:01:00"/' "$work/slurm.yaml"
python tests/cli/napping.py nap "$work/nap" --seconds 600 --cluster "$work/slurm.yaml" >/dev/null 2>"$work/log" &
PATIENCE=180 eventually grep -q "Submitting another" "$work/log"
eventually a_job_is_running
kill -TERM $!
ends_with 143 wait $!
eventually queue_is_empty

echo "== No key is left behind"
[ -z "$(grep -rl "PRIVATE KEY" "$HOME")" ]

echo "== After SIGKILL, running workers end with their scheduler"
config_with
sed -i 's/^least_workers:.*/least_workers: 2/' "$work/slurm.yaml"
python tests/cli/napping.py nap "$work/nap" --seconds 600 --cluster "$work/slurm.yaml" >"$work/napping" &
eventually grep -q napping "$work/napping"
kill -KILL $!
PATIENCE=120 eventually queue_is_empty
echo "All passed on $(sinfo --version)."
