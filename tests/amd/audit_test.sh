#!/usr/bin/env bash
# tutti audit must find the faults in planted.hip and no others, however the code is packed. It needs hipcc.
#
#   tests/amd/audit_test.sh TUTTI TARGET...
set -euo pipefail
# shellcheck source=tests/amd/common.sh
source "$(dirname "$0")/common.sh"

# The strict verdicts on planted.hip. An indirect call might print, so it brings hostcall with it.
planted() {
  local target
  for target in "$@"; do
    printf "$target %s\n" 'ok clean' 'dynamic-stack,hostcall calls_pointer' 'hostcall prints' \
      'scratch,spill spills' 'scratch small_array' 'scratch large_array'
  done
}

# expect_planted FILE TARGET...
expect_planted() {
  expect_exit 1 "$tutti" audit --strict "$1"
  diff <(planted "${@:2}" | sort) <(awk '/^gfx/ { print $1, $9, $10 }' output | sort) || die "wrong verdicts on $1"
}

say "Every target, with and without its own budget"
compile_for_all planted.hip all.o -c
expect_planted all.o "${targets[@]}"
expect_exit 1 "$tutti" audit all.o
for target in "${targets[@]}"; do
  expect_text "^$target .* ok  *small_array"
  expect_text "^$target .*spill  *spills"
  expect_text "^$target .*\( -  ok\|[0-9]  scratch\)  *large_array"
done

say "Every kind of file"
one=--offload-arch=${targets[0]}
compile planted.hip code_object "$one" -c --cuda-device-only --no-gpu-bundle-output
compile planted.hip bundle "$one" -c --cuda-device-only
COMPRESSED_BUNDLE_FORMAT_VERSION=2 compile planted.hip version2.o "$one" -c --offload-compress
COMPRESSED_BUNDLE_FORMAT_VERSION=3 compile planted.hip version3.o "$one" -c --offload-compress
for version in 2 3; do
  LC_ALL=C grep -qaP "CCOB\x0$version\x00" "version$version.o" || die "hipcc wrote no compressed bundle of version $version"
done
for file in code_object bundle version2.o version3.o; do expect_planted "$file" "${targets[0]}"; done

objects=(version2.o all.o version3.o)
cc -x c -c - -o main.o <<<'int main(void) { return 0; }'
cc "${objects[@]}" -Wl,--allow-multiple-definition -shared -o library.so
cc "${objects[@]}" -Wl,--allow-multiple-definition main.o -lamdhip64 -s -o program
ar rcs archive.a "${objects[@]}" main.o
for file in library.so program archive.a; do expect_planted "$file" "${targets[0]}" "${targets[@]}" "${targets[0]}"; done

say "Files that cannot be audited"
head -c 20000 library.so >truncated.so
compile planted.hip relocatable.o "$one" -c -fgpu-rdc
for refusal in 'truncated.so: truncated' 'main.o: .*no HIP code' 'relocatable.o: .*-fgpu-rdc'; do
  expect_exit 2 "$tutti" audit "${refusal%%:*}"
  expect_text "$refusal"
done
