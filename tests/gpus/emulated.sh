#!/usr/bin/env bash
# Runs gpu_tests and `tutti doctor` on emulated AMD GPUs. Exits with 77, a skip, if there is no emulator.
#
#   tests/gpus/emulated.sh PROGRAMS TARGET GPUS
#
#   AMD_EMULATOR  a program that, called as `$AMD_EMULATOR TARGET GPUS COMMAND...`, runs the command and the
#                 processes that it starts on so many GPUs of that target
set -euo pipefail
programs=$1 target=$2 gpus=$3

if [[ -z ${AMD_EMULATOR:-} ]]; then
  echo "Skipped: AMD_EMULATOR is not set"
  exit 77
fi

export TUTTI_TIMEOUT=600 HSA_FORCE_FINE_GRAIN_PCIE=1
report=$(mktemp)
trap 'rm "$report"' EXIT
"$AMD_EMULATOR" "$target" "$gpus" "$programs/gpu_tests" | tee "$report"
if grep -q 'needs a GPU' "$report"; then
  echo "The emulator shows no GPU" >&2
  exit 1
fi

# An emulator need not have the driver's device files.
"$AMD_EMULATOR" "$target" "$gpus" "$programs/tutti" doctor --gpus 0,1 --seconds 6000 | tee "$report" || true
grep -q '^ok  *exactness' "$report"
if grep '^failure' "$report" | grep -v ' permissions '; then exit 1; fi
