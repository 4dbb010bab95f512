#!/usr/bin/env bash
# Uses a host build as people would, from outside the checkout: installed and then moved, from its .deb,
# and through FetchContent.
#
#   tests/install/install_test.sh BUILD_DIRECTORY
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../../tools/common.sh"

built=$(realpath "$1")
need pkg-config=pkg-config dpkg-dev=dpkg-shlibdeps file=file git=git
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$source_dir/examples" "$source_dir/tests/install/rccl_user" .
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 CMAKE_GENERATOR=Ninja
mpi=(mpirun --oversubscribe --mca btl 'self,vader' -np 3)

# expect LINES PATTERN COMMAND...
expect() {
  local lines=$1 pattern=$2 output
  shift 2
  output=$(timeout 120 "$@" 2>&1) || die "$* failed:"$'\n'"$output"
  [[ $(grep -c "$pattern" <<<"$output") == "$lines" ]] || die "wanted $lines of \"$pattern\" from $*:"$'\n'"$output"
}

# make_project SOURCE DIRECTORY CMAKE_ARGUMENT...
make_project() {
  { cmake -S "$1" -B "${@:2}" && cmake --build "$2" --parallel "$(nproc)"; } >log 2>&1 || die "$(cat log)"
}

# try_examples DIRECTORY CMAKE_ARGUMENT...
try_examples() {
  make_project examples "$@" -DCMAKE_C_FLAGS='-Wall -Wextra -Wpedantic -Werror' -DCMAKE_C_STANDARD=99
  expect 3 'the sum is 6$' "${mpi[@]}" "$1/mpi_all_reduce"
  expect 4 'the sum is 10$' "$1/one_process"
  expect 3 ' 0 wrong$' "${mpi[@]}" "$1/gemm_tiles"
}

say "An installation that has been moved"
cmake --install "$built" --prefix "$work/first" >/dev/null
mv first moved
! grep -rlIF -e "$source_dir" -e "$work" moved || die "those installed files name a path of the build"
try_examples from-prefix -DCMAKE_PREFIX_PATH="$work/moved"
expect 1 'Out of bounds values : 0 OK' "${mpi[@]}" moved/bin/all_reduce_perf -b 1K -e 1K

say "As RCCL: by CMake, by pkg-config, and swapped in for a library that a program brings along"
make_project rccl_user as-rccl -DCMAKE_PREFIX_PATH="$work/moved"
expect 1 'version 22707' as-rccl/rccl_user
for package in rccl tutti; do
  read -ra flags < <(PKG_CONFIG_PATH=moved/lib/pkgconfig pkg-config --cflags --libs "$package")
  cc rccl_user/main.c "${flags[@]}" -o "by-$package"
  expect 1 'version 22707' env LD_LIBRARY_PATH=moved/lib "./by-$package"
done
expect 1 'version 1$' as-rccl/with_own_rccl
expect 1 'version 22707' moved/bin/tutti run -- as-rccl/with_own_rccl
mv moved 'a folder'
expect 1 'version 22707' 'a folder/bin/tutti' run -- as-rccl/with_own_rccl

say "The .deb"
cpack --config "$built/CPackConfig.cmake" -B "$work/deb" >log 2>&1 || die "$(cat log)"
expect 1 libopenmpi dpkg-deb --field deb/tutti-host_*.deb Depends
dpkg-deb --extract deb/tutti-host_*.deb root
try_examples from-deb -DCMAKE_PREFIX_PATH="$work/root/opt/tutti"

say "FetchContent"
git init --quiet --bare tutti.git
git -C "$source_dir" push --quiet "$work/tutti.git" HEAD:refs/heads/main --receive-pack='git -c receive.shallowUpdate=true receive-pack'
git -C tutti.git symbolic-ref HEAD refs/heads/main
try_examples from-git -DTUTTI_GIT="file://$work/tutti.git" -DTUTTI_BACKEND=host
