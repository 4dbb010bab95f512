#!/usr/bin/env bash
# Measures what a job costs each rank: a process for each, on hosts that NCCL_HOSTID makes on this machine.
# Every communicator checks an all-reduce of each size, and the job then idles for 10 s, of which the last 5 count.
#
#   scale.sh JOB_RANK RANKS HOSTS COMMUNICATORS ELEMENTS...
#
#   tests/programs/scale.sh build/bin/job_rank 2 2 100 8                 # idle communicators
#   tests/programs/scale.sh build/bin/job_rank 256 32 1 8 20000 1000000  # many ranks
set -euo pipefail
export LC_ALL=C

if (($# < 5)); then
  sed -n '5s/^# */usage: /p' "$0" >&2
  exit 2
fi
program=$1 ranks=$2 hosts=$3 communicators=$4
idle_seconds=5
sizes=("${@:5}")
sums=("${sizes[@]/#/sum=}")

# The ranks start together once all are running, so that the time of init leaves out the start of the processes.
steps=(wait=start init "${sums[@]}")
for ((more = 1; more < communicators; ++more)); do steps+=(split "${sums[@]}"); done

folder=$(mktemp --directory)
mkfifo "$folder/start" "$folder/end"
processes=()
trap 'kill "${processes[@]}" 2>/dev/null || true; rm -r "$folder"' EXIT
for ((rank = 0; rank < ranks; ++rank)); do
  NCCL_HOSTID=$((rank * hosts / ranks)) "$program" "$folder" "$rank" "$ranks" "${steps[@]}" wait=end >"$folder/log.$rank" 2>&1 &
  processes+=($!)
done

fail() {
  echo "Rank $1 has failed:"
  tail --lines=5 "$folder/log.$1"
  exit 1
}

# await NAME: waits until all ranks are in the step wait=NAME.
await() {
  for ((rank = 0; rank < ranks; ++rank)); do
    until [[ -e $folder/$1.$rank ]]; do
      [[ -e /proc/${processes[rank]} ]] || fail "$rank"
      sleep 0.2
    done
  done
}

# per_rank FILES PROGRAM
# Prints a line for each rank: the `value` that the awk PROGRAM adds up over /proc/PID/FILES, which may be a pattern.
# One awk reads all, because starting a process takes long beside hundreds of ranks.
per_rank() {
  local files=()
  # shellcheck disable=SC2206
  for process in "${processes[@]}"; do files+=(/proc/"$process"/$1); done
  awk 'FNR == 1 {split(FILENAME, path, "/"); if (NR > 1 && path[3] != pid) {printf "%f\n", value; value = 0}; pid = path[3]}
    END {printf "%f\n", value}'"
    $2" "${files[@]}"
}

# shellcheck disable=SC2016
cpu_seconds() { per_rank 'task/*/schedstat' '{value += $1 / 1e9}'; }

# field FILE NAME DIVISOR
field() { per_rank "$1" "\$1 == \"$2:\" {value = \$2 / $3}"; }

# summarize NAME: of one number on each line of the input.
summarize() {
  sort --general-numeric-sort | awk -v name="$1" '{all[NR] = $1} END {printf "%-28s %10.3f %10.3f\n", name, all[int((NR + 1) / 2)], all[NR]}'
}

await start
exec 3<>"$folder/start"
await end
cpu_seconds >"$folder/busy"
sleep "$idle_seconds"
idle_from=$EPOCHREALTIME
cpu_seconds >"$folder/before"
sleep "$idle_seconds"
idle_to=$EPOCHREALTIME
cpu_seconds >"$folder/after"

printf '%-28s %10s %10s\n' "for each rank" median maximum
summarize 'CPU before idling, s' <"$folder/busy"
paste "$folder/before" "$folder/after" | awk -v from="$idle_from" -v to="$idle_to" '{print 100 * ($2 - $1) / (to - from)}' |
  summarize 'idle, % of a core'
field status VmRSS 1024 | summarize 'resident, MiB'
field smaps_rollup Pss 1024 | summarize 'proportional share, MiB'
field status Threads 1 | summarize 'threads, with the main one'
for process in "${processes[@]}"; do
  descriptors=(/proc/"$process"/fd/*)
  echo "${#descriptors[@]}"
done | summarize descriptors

exec 4<>"$folder/end"
for ((rank = 0; rank < ranks; ++rank)); do wait "${processes[rank]}" || fail "$rank"; done
processes=()
for step in init split "${sums[@]}" destroy; do
  times=$(awk -v step="$step" '$1 == step {print $2}' "$folder"/log.*)
  if [[ -n $times ]]; then summarize "$step, s" <<<"$times"; fi
done
echo 'All results were right.'
