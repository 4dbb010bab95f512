#!/usr/bin/env bash
# Runs the API's tests as one test of ctest's. It is skipped only if none has failed and there is no GPU.
#
#   api_test.sh BACKEND API_TESTS FILTER
set -euo pipefail

backend=$1
log=$(mktemp)
trap 'rm -f "$log"' EXIT

"$2" --gtest_brief=1 --gtest_color=no --gtest_filter="$3" 2>&1 | tee "$log" || exit 1

if [[ $backend != host ]] && grep --quiet --line-regexp 'needs a GPU' "$log"; then
  echo "Skipped: needs a GPU"
  exit 77
fi
if ! grep --quiet '^\[  PASSED  \] [1-9]' "$log"; then
  echo "No test has passed."
  exit 1
fi
