#!/usr/bin/env bash
# Runs each case of providers_tests in a process of its own, in a new network namespace with the interface test0.
#
#   providers_test.sh PROVIDERS_TESTS
set -euo pipefail

if [[ $1 != --inside ]]; then
  if ! refusal=$(LC_ALL=C unshare --user --map-root-user --net true 2>&1); then
    echo "$refusal"
    [[ $refusal =~ 'not permitted'|'Permission denied'|'No space left' ]] || exit 1
    echo "Skipped: needs the privilege to make namespaces"
    exit 77
  fi
  exec unshare --user --map-root-user --net "$0" --inside "$1"
fi

ip link add test0 type veth peer name test1
ip address add 192.0.2.1/24 dev test0
for interface in lo test1 test0; do ip link set "$interface" up; done

cases=$("$2" --gtest_list_tests | grep --count '^  ')
seq 0 $((cases - 1)) | xargs --max-procs=4 -I{} env GTEST_TOTAL_SHARDS="$cases" GTEST_SHARD_INDEX={} "$2" --gtest_brief=1
