#!/usr/bin/env bash
# Jobs across three hosts that are network namespaces, joined by a bridge: under mpirun, and under a launcher that
# is this script. Nothing names an interface, and each host lists two dead ones first. Everything lies inside this
# script's own namespaces, which disappear when it ends.
#
#   namespaces_test.sh ALL_REDUCE_PERF   # job_rank must be in the same folder
set -euo pipefail

program=$1
skipped=77

skip() {
  echo "Skipped: $*"
  exit "$skipped"
}

# require WHAT REFUSAL COMMAND...
# Skips if the command fails with a message that matches REFUSAL. Any other failure is one of the test.
require() {
  local message
  message=$(LC_ALL=C "${@:3}" 2>&1) && return
  echo "$message"
  if [[ $message =~ $2 ]]; then skip "needs $1"; fi
  exit 1
}

if [[ ${2:-} != inside ]]; then
  command -v ip >/dev/null || skip "needs ip, from iproute2"
  require "the privilege to make namespaces" 'not permitted|Permission denied|No space left' \
    unshare --net --mount --uts --pid --fork --mount-proc true
  exec timeout 200 unshare --net --mount --uts --pid --fork --kill-child --mount-proc "$0" "$program" inside
fi

mount -t tmpfs none /run
hostname head
ip link set lo up
require "a kernel with bridges" 'Unknown device type|not supported' ip link add switch type bridge
ip address add 10.77.0.254/24 dev switch
ip link set switch up
for host in 1 2 3; do
  ip netns add "10.77.0.$host"
  ip -n "10.77.0.$host" link add down0 type bridge
  ip -n "10.77.0.$host" address add "10.78.$host.1/24" dev down0
  require "a kernel with veth" 'Unknown device type|not supported' \
    ip -n "10.77.0.$host" link add stray0 type veth peer name stray1
  ip -n "10.77.0.$host" address add "10.79.0.$host/24" dev stray0
  ip -n "10.77.0.$host" link set stray0 up
  ip -n "10.77.0.$host" link set stray1 up
  ip link add "port$host" type veth peer name eth0 netns "10.77.0.$host"
  ip link set "port$host" master switch up
  ip -n "10.77.0.$host" link set lo up
  ip -n "10.77.0.$host" address add "10.77.0.$host/24" dev eth0
  ip -n "10.77.0.$host" link set eth0 up
done

# In the place of ssh. These hosts are like containers on one machine: their IPC namespaces tell them apart.
cat >/run/enter <<'END'
host=$1
shift
exec ip netns exec "$host" unshare --uts --ipc sh -c "hostname host${host##*.}; $*"
END

# job SETTING ARGUMENT...
job() {
  TMPDIR=/run mpirun --allow-run-as-root --oversubscribe --bind-to none --host 10.77.0.1:2,10.77.0.2:2,10.77.0.3:1 -np 5 \
    --mca plm_rsh_agent "sh /run/enter" --mca plm_rsh_no_tree_spawn 1 --mca rtc ^hwloc --mca btl self,tcp \
    --mca btl_tcp_if_include 10.77.0.0/24 --mca oob_tcp_if_include 10.77.0.0/24 \
    -x TUTTI_TIMEOUT=60 -x "$1" "$program" "${@:2}" 2>&1
}

expect() {
  local wanted
  echo "$output"
  for wanted in "$@"; do grep --quiet "$wanted" <<<"$output"; done
}

output=$(job NCCL_DEBUG=INFO -b 64 -e 4M -f 256 -n 2 -w 1) || output+=$'\nThe job failed.'
expect 'Out of bounds values : 0 OK' 'takes \(hierarchical\|double-tree\)' \
  'rank 1 of 5: .* on eth0; .* listening on 10.77.0.1' 'rank 4 of 5: .* on eth0; .* listening on 10.77.0.3'
[[ $output != *'The job failed.' ]]

if output=$(job NCCL_SOCKET_IFNAME=stray -b 64 -e 64); then exit 1; fi
expect 'cannot connect to 10.79.0.1:.*NCCL_SOCKET_IFNAME'

# launch HOST RANK RANKS STEP...
# Starts a rank on a host that is like a machine: it has a boot id of its own. Only SETTINGS is in its environment.
launch() {
  echo "boot $1" >"/run/boot.$1.$2"
  # shellcheck disable=SC2016,SC2086
  ip netns exec "10.77.0.$1" sh -ec 'mount --bind "$0" /proc/sys/kernel/random/boot_id; exec env -i "$@"' "/run/boot.$1.$2" \
    ${SETTINGS:-} "$(dirname "$program")/job_rank" "$folder" "${@:2}" &
  ranks+=($!)
}

begin() {
  echo "== $1"
  folder=$(mktemp --directory --tmpdir=/run)
  mkfifo "$folder/go"
  ranks=()
}

finish() {
  local rank
  exec 3<>"$folder/go"
  for rank in "${ranks[@]}"; do wait "$rank"; done
}

# expect_ports HOST ADDRESS RANK...
# Once these ranks have reached the step wait=go, the host must listen on that address alone.
expect_ports() {
  local rank
  for rank in "${@:3}"; do
    until [[ -e $folder/go.$rank ]]; do
      kill -0 "${ranks[rank]}"
      sleep 0.1
    done
  done
  output=$(ip netns exec "10.77.0.$1" ss --no-header --listening --tcp --numeric | awk '{sub(/:[0-9]+$/, "", $4); print $4}' | sort -u)
  echo "host $1 listens on: $output"
  [[ $output == "$2" ]]
}

begin 'two machines'
for rank in 0 1 2 3; do launch $((rank / 2 + 1)) $rank 4 init sum=100000 wait=go split sum=10 shrink sum=10; done
expect_ports 1 10.77.0.1 0 1
expect_ports 2 10.77.0.2 2 3
finish

begin 'the scalable init'
for rank in 0 1; do launch $((rank + 1)) $rank 2 scalable sum=10 wait=go; done
expect_ports 1 10.77.0.1 0 1
expect_ports 2 10.77.0.2 0 1
finish

begin 'NCCL_COMM_ID'
for rank in 0 1; do SETTINGS=NCCL_COMM_ID=10.77.0.1:7000 launch $((rank + 1)) $rank 2 init sum=10; done
finish

for settings in '' NCCL_COMM_ID=10.77.0.1:7000; do
  begin "two hosts on one machine, which then grow to another machine $settings"
  for rank in 0 1; do SETTINGS="NCCL_HOSTID=$rank $settings" launch 1 $rank 2 init split split sum=10 wait=go grow=3 sum=10; done
  expect_ports 1 127.0.0.1 0 1
  launch 2 2 3 grow=3 sum=10
  finish
done

begin 'a machine with loopback alone'
ip netns add 10.77.0.4
ip -n 10.77.0.4 link set lo up
for rank in 0 1; do launch 4 $rank 2 init sum=10; done
finish
