#!/usr/bin/env bash
# Measures what a job costs each rank: a process for each, on hosts that NCCL_HOSTID makes on this machine.
# Every communicator checks an all-reduce of each size, and the job then idles for 10 s. It is not part of CI.
#
#   scale.sh JOB_RANK RANKS HOSTS COMMUNICATORS ELEMENTS...
#
#   tests/programs/scale.sh build/bin/job_rank 2 2 100 8                 # idle communicators
#   tests/programs/scale.sh build/bin/job_rank 256 32 1 8 20000 1000000  # many ranks
set -euo pipefail

if (($# < 5)); then
  sed -n '5s/^# */usage: /p' "$0" >&2
  exit 2
fi
program=$1 ranks=$2 hosts=$3 communicators=$4
idle_seconds=10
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

# Prints a line for each rank: the nanoseconds for which its threads have run.
cpu_times() {
  for process in "${processes[@]}"; do awk '{sum += $1} END {printf "%.0f\n", sum}' "/proc/$process"/task/*/schedstat; done
}

# summarize NAME: of one number on each line of the input.
summarize() {
  sort --general-numeric-sort | awk -v name="$1" '{all[NR] = $1} END {printf "%-28s %10.3f %10.3f\n", name, all[int((NR + 1) / 2)], all[NR]}'
}

# field FILE NAME DIVISOR: prints that line's number in /proc/PID/FILE, for each rank.
field() {
  for process in "${processes[@]}"; do awk -v name="$2:" -v divisor="$3" '$1 == name {print $2 / divisor}' "/proc/$process/$1"; done
}

await start
exec 3<>"$folder/start"
await end
sleep 1
cpu_times >"$folder/before"
sleep "$idle_seconds"
cpu_times >"$folder/after"

printf '%-28s %10s %10s\n' "for each rank" median maximum
paste "$folder/before" "$folder/after" | awk -v seconds="$idle_seconds" '{print ($2 - $1) / seconds / 1e7}' | summarize 'idle, % of a core'
field status VmRSS 1024 | summarize 'resident, MiB'
field smaps_rollup Pss 1024 | summarize 'proportional share, MiB'
field status Threads 1 | summarize 'threads, with the main one'
for process in "${processes[@]}"; do find "/proc/$process/fd" -mindepth 1 | wc --lines; done | summarize descriptors

exec 4<>"$folder/end"
for ((rank = 0; rank < ranks; ++rank)); do wait "${processes[rank]}" || fail "$rank"; done
processes=()
for step in init split "${sums[@]}" destroy; do
  times=$(awk -v step="$step" '$1 == step {print $2}' "$folder"/log.*)
  if [[ -n $times ]]; then summarize "$step, s" <<<"$times"; fi
done
echo 'All results were right.'
