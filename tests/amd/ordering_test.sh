#!/usr/bin/env bash
# The check of memory ordering must find the faults in misordered.hip and no others. It needs hipcc.
#
#   tests/amd/ordering_test.sh TUTTI TARGET...
set -euo pipefail
# shellcheck source=tests/amd/common.sh
source "$(dirname "$0")/common.sh"

objdump=$(hipconfig --hipclangpath)/llvm-objdump
check=("$source_dir/tools/amd_ordering/check.py" --tutti "$tutti" --objdump "$objdump")

# On other targets the same source compiles to correct code: they have no write-back, or no scope on stores.
faults_on() {
  printf '%s\n' 'waits_on_one_path unwaited-release' 'streaming_poll unscoped-poll'
  if [[ $1 =~ gfx9(0a|42|50) ]]; then echo 'trusts_compiler unwaited-release'; fi
  if [[ $1 =~ gfx9(0a|42|50)|gfx12 ]]; then printf '%s no-write-back\n' only_waits waits_on_one_path; fi
  if [[ $1 =~ gfx9(42|50)|gfx12 ]]; then
    printf '%s\n' 'plain_flag unscoped-flag' 'device_flag unscoped-flag' 'device_flag device-scope'
  fi
}

say "Planted faults of ordering"
compile_for_all misordered.hip misordered -c --cuda-device-only
expect_exit 1 "${check[@]}" misordered
for target in "${targets[@]}"; do
  diff <(faults_on "$target" | sort) <(awk -v target="$target" '$1 == target { print $2, $3 }' output | sort -u) ||
    die "wrong faults for $target in:"$'\n'"$(cat output)"
done

expect_exit 0 "$tutti" audit --extract extracted misordered
expect_exit 0 "$objdump" -d extracted/*
expect_text s_setpc_b64 # the long branch

say "Code about which nothing can be proved"
compile planted.hip calls.o -c --cuda-device-only "--offload-arch=${targets[0]}"
expect_exit 2 "${check[@]}" calls.o
expect_text 'is a call'
printf '#include <hip/hip_runtime.h>\n__global__ void idle() {}\n' >idle.hip
hipcc -O3 -c --cuda-device-only "--offload-arch=${targets[0]}" -o unmarked.o idle.hip
expect_exit 2 "${check[@]}" unmarked.o
expect_text 'nothing is proved'
