#!/usr/bin/env bash
# Builds the fuzz targets in DIRECTORY, and runs each for SECONDS. The corpora and any finding stay there.
#
#   tests/fuzz/run.sh DIRECTORY SECONDS [bootstrap|settings|tuning|safetensors|bundles]...
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../../tools/common.sh"

if (($# < 2)) || [[ ! $2 =~ ^[1-9][0-9]*$ ]]; then die "give a directory, and the seconds for each target"; fi
directory=$1 seconds=$2
shift 2
(($# > 0)) || set -- bootstrap settings tuning safetensors bundles

need_test_tools
need clang-19=clang++-19 libclang-rt-19-dev
cmake -S "$source_dir/tests/fuzz" -B "$directory" -G Ninja --log-level=NOTICE -DCMAKE_CXX_COMPILER=clang++-19
cmake --build "$directory" --parallel "$(nproc)" --target "${@/#/fuzz_}"

for target in "$@"; do
  mkdir -p "$directory/corpus/$target"
  if ! "$directory/fuzz_$target" -max_total_time="$seconds" -max_len=16384 -timeout=10 \
    -artifact_prefix="$directory/$target-" "$directory/corpus/$target" 2>"$directory/$target.log"; then
    tail -n 60 "$directory/$target.log"
    die "$target has a finding"
  fi
  say "$target: $(tail -n 1 "$directory/$target.log")"
done
