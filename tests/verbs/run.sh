#!/usr/bin/env bash
# Builds the host back end, and runs its tests across hosts over libfabric's verbs provider, in the guest of guest.sh.
#
#   tests/verbs/run.sh [--long] [--libfabric DIRECTORY] [GTEST_FLAG...]
#
#   --long       all of verbs_tests, and then a part of api_tests
#   --libfabric  use the libfabric.so.1 in this directory
#   GTEST_FLAG   run only verbs_tests, with these flags
#   BUILD_DIR    where to build (default build-host)
#   TEARDOWNS    how many communicators Teardown.NeverCrashes makes (default 12, or 300 with --long)
#   JOB_SECONDS  after how long a job counts as hung (default 180)
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../../tools/common.sh"

short_tests='*EveryCollective/3x1:Teardown.Never*:CutLink.During*:*KilledPeer*/0:*ChooseTheNic/not_first:*/32768KiB_on_all'
api_tests='*TakeAwkwardCounts/*_peer:*FillEveryChannel*:Messages.*:CallOrder.*:DerivedComms.*:CommStates.*:Graphs.*:Fusions.*'
api_tests+=':Failures.EveryRank*:Hosts.Signals*:Hosts.ASend*:Hosts.APiece*'

long='' guest_options=() flags=()
while (($# > 0)); do
  case $1 in
    --long) long=1 ;;
    --libfabric) guest_options=("$1" "${2:-}") && shift $(($# > 1)) ;;
    --gtest_*) flags+=("$1") ;;
    *) die "there is no option $1" ;;
  esac
  shift
done

directory=$(realpath --canonicalize-missing "${BUILD_DIR:-$source_dir/build-host}")
need_test_tools
need libibverbs-dev
build "$directory" verbs_tests -DTUTTI_BACKEND=host -DTUTTI_BUILD_TESTS=ON

# in_guest [NAME=VALUE...] PROGRAM [FLAG...]
in_guest() {
  local log=$directory/verbs.log
  "$source_dir/tests/verbs/guest.sh" "${guest_options[@]}" \
    env LD_PRELOAD="$directory/lib/liblimited_retries.so" ${NCCL_DEBUG:+"NCCL_DEBUG=$NCCL_DEBUG"} "$@" | tee "$log"
  grep --quiet '^\[  PASSED  \] [1-9]' "$log" || die "no test has run"
}

teardowns=300 filter='*'
[[ -n $long ]] || teardowns=12 filter=$short_tests
in_guest TEARDOWNS="${TEARDOWNS:-$teardowns}" ${JOB_SECONDS:+"JOB_SECONDS=$JOB_SECONDS"} \
  "$directory/bin/verbs_tests" --gtest_filter="$filter" "${flags[@]}"

if [[ -n $long ]] && ((${#flags[@]} == 0)); then
  cmake --build "$directory" --target api_tests --parallel "$(nproc)"
  # With FI_PROVIDER, init fails where it would fall back to TCP.
  in_guest TEST_HOSTS=abac FI_PROVIDER=verbs TUTTI_TIMEOUT=180 "$directory/bin/api_tests" --gtest_filter="$api_tests"
fi
