#!/usr/bin/env bash
# Builds Tutti for the GPUs that are present, checks it, times it beside RCCL, NCCL or MPI, and writes one file to
# attach to a bug report.
#
#   tools/report.sh [--quick] [--output FILE] [--peer LIB.so] [--only STEP,...] [--limit SECONDS]
#
#   --quick    without the test suite, and with a few sizes of all-reduce alone
#   --output   the report (default tutti-report.txt)
#   --peer     the library to time it beside (default: the installed one)
#   --only     some of packages, build, settings, topo, doctor, audit, speed and tests
#   --limit    for each step, in place of its own time limit
#
#   BUILD_DIR  where to build (default build)
#   BACKEND    amd, nvidia or host (default: the one whose GPU is present, else host)
#   RANKS      how many to time (default: 2, and one for each GPU)
set -uo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=tools/report/versions.sh
source "$source_dir/tools/report/versions.sh"
# shellcheck source=tools/report/document.sh
source "$source_dir/tools/report/document.sh"

declare -A limits=([versions]=120 [packages]=900 [build]=7200 [settings]=60 [topo]=120 [doctor]=700 [audit]=300
  [speed]=3600 [tests]=10800 [dmesg]=60)
declare -A verdicts=() seconds=()
steps=()
command_line="tools/report.sh $*"
directory=${BUILD_DIR:-$source_dir/build}
report=tutti-report.txt
quick='' peer='' only='' limit='' interrupted=''

refuse() {
  (die "$@")
  exit 2
}

parse() {
  while (($# > 0)); do
    case $1 in
      --quick) quick=1 ;;
      -h | --help) exec sed -n '2,/^set /s/^# \?//p' "$0" ;;
      --output | --peer | --only | --limit)
        [[ -n ${2:-} ]] || refuse "$1 needs a value"
        case $1 in
          --output) report=$2 ;;
          --peer) peer=$2 ;;
          --only) only=$2 ;;
          --limit) limit=$2 ;;
        esac
        shift
        ;;
      *) refuse "there is no flag $1; --help lists them" ;;
    esac
    shift
  done
  [[ $limit =~ ^([1-9][0-9]{0,8})?$ ]] || refuse "--limit takes a number of seconds"
}

choose_steps() {
  local all=(packages build settings topo doctor audit speed tests) named step
  IFS=, read -ra named <<<"$only"
  for step in "${named[@]}"; do
    [[ $step =~ ^[a-z]+$ && " ${all[*]} " == *" $step "* ]] || refuse "there is no step \"$step\"; there are ${all[*]}"
  done
  steps=(versions)
  for step in "${all[@]}"; do
    if [[ -n $only ]]; then
      [[ ,$only, != *,$step,* ]] || steps+=("$step")
    elif [[ -z $quick || $step != tests ]]; then
      steps+=("$step")
    fi
  done
  steps+=(dmesg)
}

backend() { backend_of "$directory" 2>/dev/null; }

# Kills what a step left running. mpirun and ninja start their own process groups, so this selects by session id.
end_session() {
  local session=$1 _
  kill -TERM "$session"
  pkill -TERM --session "$session"
  for _ in {1..30}; do
    pgrep --session "$session" --runstates R,S,D,T >/dev/null || break
    sleep 0.1
  done
  pkill -KILL --session "$session"
} 2>/dev/null

run_step() {
  local step=$1 timeout=${limit:-${limits[$1]}} started=$SECONDS launch=(setsid timeout) job code
  [[ $step != packages ]] || launch=(timeout --foreground) # sudo may ask for a password on the terminal
  # In the background, since bash handles a signal only between commands or during `wait`.
  BUILD_DIR=$directory QUICK=$quick PEER=$peer SCRATCH=$scratch \
    "${launch[@]}" --kill-after=10 "$timeout" bash "$source_dir/tools/report/steps.sh" "$step" &>"$scratch/$step.log" &
  job=$!
  [[ -n $interrupted ]] || wait "$job" 2>/dev/null
  code=$?
  seconds[$step]=$((SECONDS - started))
  end_session "$job"

  if [[ -n $interrupted ]]; then
    verdicts[$step]="FAILED: interrupted"
  elif ((code == 0)); then
    verdicts[$step]=passed
    [[ $step != versions && $step != dmesg ]] || verdicts[$step]=recorded
  elif (((code == 124 || code == 137) && seconds[$step] >= timeout)); then
    verdicts[$step]="FAILED: did not end within $timeout s"
  else
    verdicts[$step]="FAILED: exit code $code"
  fi
}

run_or_skip_step() {
  local step=$1
  if [[ -n $interrupted ]]; then
    verdicts[$step]="FAILED: not run, after the interruption"
  elif [[ ${verdicts[build]:-} == FAILED* && $step != dmesg ]]; then
    verdicts[$step]="FAILED: not run, since the build failed"
  elif [[ $step == audit && $(backend) =~ ^(host|nvidia)$ ]]; then
    verdicts[$step]="does not apply: it reads AMD kernels"
  else
    # Written first, so that the report names the step if the machine crashes.
    verdicts[$step]="FAILED: was running when this was written"
    write_report unfinished
    say "$step: its output is in $scratch/$step.log"
    run_step "$step"
  fi
  say "$step: ${verdicts[$step]}"
}

parse "$@"
choose_steps
: >"$report" || refuse "the report cannot be written"
scratch=$(mktemp -d) || refuse "there is no room for the steps' output"
trap 'rm -rf "$scratch"' EXIT
trap 'interrupted=1; trap "" INT TERM HUP PIPE' INT TERM HUP PIPE

for step in "${steps[@]}"; do run_or_skip_step "$step"; done

trap '' INT TERM HUP PIPE
result=passed code=0
[[ ${verdicts[*]} != *FAILED* ]] || result=FAILED code=1
[[ -z $interrupted ]] || result=interrupted code=130
write_report "$result" || refuse "the report cannot be written"
summary "$result"
say "The report is $report"
exit "$code"
