#!/usr/bin/env bash
# Uses a host build as people would, from outside the checkout: installed and then moved, from its .deb,
# and through FetchContent.
#
#   tests/install/install_test.sh BUILD_DIRECTORY
set -euo pipefail
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"

built=$(realpath "$1")
need pkg-config=pkg-config dpkg-dev=dpkg-shlibdeps file=file git=git
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$source_dir/examples" "$source_dir/tests/install/rccl_user" .
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 CMAKE_GENERATOR=Ninja
mpi=(mpirun --oversubscribe --mca btl 'self,vader' -np 3)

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

# by_pkg_config DIRECTORY PACKAGE
by_pkg_config() {
  read -ra flags < <(PKG_CONFIG_PATH=$work/$1 pkg-config --cflags --libs "$2")
  cc rccl_user/main.c "${flags[@]}" -o by-pkg-config
  expect 1 'version 22707' ./by-pkg-config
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
by_pkg_config moved/lib/pkgconfig rccl
by_pkg_config moved/lib/pkgconfig tutti
expect 1 'version 1$' as-rccl/with_own_rccl
expect 1 'version 22707' moved/bin/tutti run -- as-rccl/with_own_rccl
mv moved 'a folder'
expect 1 'version 22707' 'a folder/bin/tutti' run -- as-rccl/with_own_rccl

say "The .deb"
cpack --config "$built/CPackConfig.cmake" -B "$work/deb" >log 2>&1 || die "$(cat log)"
expect 1 libopenmpi dpkg-deb --field deb/tutti-host_*.deb Depends
dpkg-deb --extract deb/tutti-host_*.deb root
try_examples from-deb -DCMAKE_PREFIX_PATH="$work/root/opt/tutti"
by_pkg_config root/usr/lib/pkgconfig tutti
cc rccl_user/main.c -Iroot/opt/tutti/include -Lroot/opt/tutti/lib -ltutti -o by-hand
expect 1 'version 22707' env LD_LIBRARY_PATH=root/usr/lib ./by-hand # the loader's own folder, once it is installed
expect 1 'version 22707' root/usr/bin/tutti run -- as-rccl/with_own_rccl

say "FetchContent"
clone_head tutti.git
try_examples from-git -DTUTTI_GIT="file://$work/tutti.git" -DTUTTI_BACKEND=host
