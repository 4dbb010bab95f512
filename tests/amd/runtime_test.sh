#!/usr/bin/env bash
# Under tutti run, a process must have one HIP runtime: its own if it brings one, else the system's.
# Each PREFIX holds a real runtime, which is copied into mock wheels. No GPU is used.
#
#   tests/amd/runtime_test.sh TUTTI PREFIX...
set -euo pipefail
# shellcheck source=tests/amd/common.sh
source "$(dirname "$0")/common.sh"

export ROCR_VISIBLE_DEVICES=''
built=$(dirname "$tutti")/..
wheel=$work/site-packages/torch/lib
no_rocm=(env "LD_AUDIT=$work/no_system_hip.so")

# compile_c NAME OUTPUT FLAG...
compile_c() { cc -Wall -Wextra -Werror -fPIC "$source_dir/tests/amd/runtime/$1.c" -o "${@:2}"; }

# link_framework OUTPUT FLAG...
link_framework() {
  compile_c framework "$1" -shared -D__HIP_PLATFORM_AMD__ -I "$source_dir/include" -I "$built/include" -Wl,--no-as-needed "${@:2}"
}

# make_wheel PREFIX FILE
# The runtime is named FILE and keeps its SONAME. The framework asks for FILE, and finds it by DT_RPATH.
make_wheel() {
  local runtime
  runtime=$(find "$1/lib" -name 'libamdhip64.so.[0-9]' -print -quit)
  [[ -n $runtime ]] || die "there is no HIP runtime in $1"
  rm -rf "$wheel"
  mkdir -p "$wheel"
  compile_c wheel_rccl "$wheel/librccl.so" -shared
  cc -shared -x c /dev/null -o "$wheel/$2" # without a SONAME, so that the linker records the file's name
  # shellcheck disable=SC2016 # for the dynamic loader
  link_framework "$wheel/libtorch_hip.so" -L "$wheel" -lrccl "-l:$2" -Wl,--disable-new-dtags,-rpath,'$ORIGIN'
  cp "$runtime" "$wheel/$2"
  ln -s "$(dirname "$runtime")"/lib{hsa-runtime64,amd_comgr}.so.[0-9] "$wheel"
}

# expect_runtimes [FILE]
expect_runtimes() {
  local mapped
  mapped=$(awk '/^mapped .*libamdhip64/ { print $2 }' output | sort -u)
  [[ $mapped == "${1:-}" ]] || die "the process should have the HIP runtime \"${1:-}\", and has:"$'\n'"$mapped"
}

# expect_tutti_on FILE COMMAND...
# The call must go to Tutti, and from there to the runtime in FILE, which finds no GPU.
expect_tutti_on() {
  expect_exit 0 "${@:2}"
  expect_runtimes "$1"
  expect_text '^version 22707, result 1: ncclCommInitAll: cannot '
}

compile_c loader loader
compile_c no_system_hip no_system_hip.so -shared

for prefix in "${@:2}"; do
  say "A wheel with the runtime of $prefix, loaded locally as PyTorch's own wheels do"
  make_wheel "$prefix" libamdhip64.so
  expect_exit 0 ./loader "$wheel/libtorch_hip.so"
  expect_text "^version 1, result 0: the wheel's RCCL"
  expect_tutti_on "$wheel/libamdhip64.so" "$tutti" run -- ./loader "$wheel/libtorch_hip.so"
  expect_tutti_on "$wheel/libamdhip64.so" "${no_rocm[@]}" "$tutti" run -- ./loader "$wheel/libtorch_hip.so"

  say "The same, loaded globally beforehand as the rocm-sdk wheels do"
  soname=$(objdump -p "$wheel/libamdhip64.so" | awk '$1 == "SONAME" { print $2 }')
  make_wheel "$prefix" "$soname"
  expect_tutti_on "$wheel/$soname" "$tutti" run -- ./loader \
    "global:$wheel/"{libhsa-runtime64.so.1,"$soname",librccl.so} "$wheel/libtorch_hip.so"
done

say "A program that brings no runtime"
link_framework plain.so -L "$built/lib" -lrccl
expect_exit 0 "$tutti" run -- ./loader
expect_text '^mapped .*/librccl'
expect_runtimes
system=$(ldd "$built/bin/tutti-doctor" | awk '/libamdhip64/ { print $3 }') # what a program that links HIP gets
expect_tutti_on "$(realpath "$system")" env "LD_LIBRARY_PATH=$(dirname "$system")" "$tutti" run -- ./loader ./plain.so
expect_exit 0 "${no_rocm[@]}" "$tutti" run -- ./loader ./plain.so
expect_runtimes
expect_text 'result 2: .*this process has no HIP runtime'

say "Runtimes that are too old or too new"
for major in 5 99; do
  compile_c fake_hip "hip$major.so" -shared "-DVERSION=${major}0700000"
  expect_exit 0 "$tutti" run -- ./loader "global:./hip$major.so" ./plain.so
  expect_text "result 2: .*hip$major.so is HIP $major.7, and this build of Tutti needs HIP 6 to "
done

say "Every kernel is registered at the first use"
compile_c fake_hip hip6.so -shared -DVERSION=60000000
expect_exit 0 "$tutti" audit "$built/lib/librccl.so"
kernels=$(awk '/^gfx/ { ++count[last = $1] } END { print count[last] }' output)
expect_exit 0 "$tutti" run -- ./loader global:./hip6.so ./plain.so
expect_text 'the fake has no GPU'
expect_runtimes
registered=$(awk '$1 == "kernel" { ++count } END { print count + 0 }' output)
((kernels > 0 && registered == kernels)) || die "$registered of $kernels kernels were registered"
expect_exit 1 env "LD_PRELOAD=$work/hip6.so" "$tutti" probe stack
expect_text '^variable .*steps'
