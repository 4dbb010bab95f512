#!/usr/bin/env bash
# Installs what is missing, builds Tutti, and runs its tests.
#
#   tools/test.sh [--long] [CTEST_FLAG...]
#
#   --long     also run the tests with the label "long"
#   BUILD_DIR  where to build (default build)
#   BACKEND    amd, nvidia or host (default: the one whose GPU is present, else host)
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

options=(--output-on-failure --no-tests=error)
if [[ ${1:-} == --long ]]; then shift; else options+=(--label-exclude long); fi

directory=${BUILD_DIR:-$source_dir/build}
need_test_tools
build "$directory" all -DTUTTI_BUILD_TESTS=ON ${BACKEND:+"-DTUTTI_BACKEND=$BACKEND"}

backend=$(backend_of "$directory")
[[ $backend != host ]] || options+=(--parallel "$(nproc)") # tests that share a GPU must run one at a time
say "Testing the $backend back end"
exec ctest --test-dir "$directory" "${options[@]}" "$@"
