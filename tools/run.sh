#!/usr/bin/env bash
# Installs what is missing, builds Tutti, and runs the all-reduce benchmark under mpirun.
#
#   tools/run.sh [ALL_REDUCE_PERF_FLAG...]
#
#   RANKS      how many (default: one for each GPU, and at least 2)
#   BUILD_DIR  where to build (default build)
#   BACKEND    amd, nvidia or host (default: the one whose GPU is present, else host)
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

directory=${BUILD_DIR:-$source_dir/build}
need_build_tools
build "$directory" all_reduce_perf ${BACKEND:+"-DTUTTI_BACKEND=$BACKEND"}

backend=$(backend_of "$directory")
gpus=$(count_gpus "$backend")
ranks=${RANKS:-$((gpus > 2 ? gpus : 2))}
flags=(-b 8 -e 64M -f 2)
if [[ $backend == host ]]; then
  flags+=(--vs mpi)
elif [[ $backend == nvidia ]] && ((ranks > gpus)); then
  say "Processes that share an NVIDIA GPU take turns on it unless MPS is running, and times are then in milliseconds"
fi

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 # as in most containers
command=(mpirun --oversubscribe -np "$ranks" "$directory/bin/all_reduce_perf" "${flags[@]}" "$@")
say "${command[*]}"
exec "${command[@]}"
