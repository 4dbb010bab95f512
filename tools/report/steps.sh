#!/usr/bin/env bash
# One step of tools/report.sh, which sets BUILD_DIR, QUICK, PEER and SCRATCH: steps.sh STEP
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../common.sh"
# shellcheck source=tools/report/peer.sh
source "$source_dir/tools/report/peer.sh"
# shellcheck source=tools/report/versions.sh
source "$source_dir/tools/report/versions.sh"

tutti=$BUILD_DIR/bin/tutti

step_versions() {
  print_versions
  echo
  print_variables
}

step_packages() {
  if [[ -n $QUICK ]]; then need_build_tools; else need_test_tools; fi
  need python3=python3 procps=pkill
}

step_build() {
  configure "$BUILD_DIR" ${BACKEND:+"-DTUTTI_BACKEND=$BACKEND"}
  sed -nE 's/^set\((CMAKE_(CXX|HIP|CUDA)_COMPILER(_ID|_VERSION)?) (.*)\)$/\1=\4/p' \
    "$BUILD_DIR"/CMakeFiles/*/CMake*Compiler.cmake
  grep -E '^(CMAKE_(HIP|CUDA)_ARCHITECTURES|CMAKE_BUILD_TYPE|hip_DIR|TUTTI_[A-Z_]+):' "$BUILD_DIR/CMakeCache.txt"
  cmake --build "$BUILD_DIR" --parallel "$(nproc)" --target tutti tutti_command tutti-doctor perf_programs
}

step_settings() { "$tutti" env; }
step_topo() { "$tutti" topo; }
step_doctor() { "$tutti" doctor; }
step_audit() { "$tutti" audit --strict "$BUILD_DIR/lib/libtutti.so"; }

# time_alone RANKS
time_alone() {
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
    mpirun --oversubscribe --bind-to none -np "$1" "$BUILD_DIR/bin/all_reduce_perf" -b 1K -e 4M -f 16
}

step_speed() {
  local backend gpus ranks peer flags
  backend=$(backend_of "$BUILD_DIR")
  gpus=$(count_gpus "$backend")
  # RCCL and NCCL refuse two ranks on one GPU.
  ranks=("${RANKS:-$((gpus > 0 ? gpus : 2))}")
  [[ -n $QUICK || -n ${RANKS:-} ]] || ((gpus <= 2)) || ranks=(2 "$gpus")

  declare -A usual=([amd]=librccl.so.1 [nvidia]=libnccl.so.2 [host]=mpi)
  local wanted=${PEER:-${usual[$backend]}}
  if [[ $wanted == mpi ]]; then
    peer=mpi
  elif ! peer=$(find_peer "$wanted" "$BUILD_DIR"); then
    time_alone "${ranks[-1]}"
    die "found no $wanted other than Tutti's, so the times above are Tutti's alone; name the library with --peer"
  fi
  say "The peer is $peer"

  flags=(--factor 4 --trials 3 --only all-reduce)
  if [[ -n $QUICK ]]; then
    flags=(--factor 16 --trials 1 --most $((4 << 20)) --only all-reduce)
  elif [[ $peer != mpi ]]; then
    flags+=(all-reduce-without-graphs all-gather reduce-scatter broadcast reduce all-to-all send-recv)
  fi
  python3 -B -u "$source_dir/tools/speed/main.py" --programs "$BUILD_DIR/bin" --backend "$backend" --peer "$peer" \
    --output "$SCRATCH/speed" --no-plots --limit 300 --types float --ranks "${ranks[@]}" "${flags[@]}"
}

# The tests are built here, so that a compile error in a test fails no other step.
step_tests() {
  build "$BUILD_DIR" all -DTUTTI_BUILD_TESTS=ON ${BACKEND:+"-DTUTTI_BACKEND=$BACKEND"}
  ctest --test-dir "$BUILD_DIR" --output-on-failure --no-tests=error
}

# GPU page faults and resets are reported only in the kernel log.
step_dmesg() {
  local log
  if log=$(dmesg 2>&1); then
    grep -E 'amdgpu|kfd|NVRM|AMD-Vi|DMAR' <<<"$log" | tail -n 100 || echo "The kernel's log has no line about a GPU."
  else
    echo "The kernel's log cannot be read: $log"
  fi
}

"step_$1"
