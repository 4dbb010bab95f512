# shellcheck shell=bash
# What the tests of the AMD build share. Each takes the tutti command, and the targets or runtimes to try.
# shellcheck source=tools/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../tools/common.sh"

(($# >= 2)) || die "name the tutti command, and what to try it with"
# shellcheck disable=SC2034 # for the tests
tutti=$(realpath "$1")
targets=("${@:2}")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work" || exit

# compile SOURCE OUTPUT FLAG...
compile() { hipcc -std=c++20 -O3 -fPIC -I "$source_dir/src" "$source_dir/tests/amd/$1" -o "${@:2}"; }

# compile_for_all SOURCE OUTPUT FLAG...
compile_for_all() { compile "$@" "${targets[@]/#/--offload-arch=}"; }

# expect_exit CODE COMMAND...
# Leaves what the command printed in the file "output".
expect_exit() {
  local code=0
  "${@:2}" >output 2>&1 || code=$?
  ((code == $1)) || die "${*:2} exited with $code, not $1:"$'\n'"$(cat output)"
}

expect_text() { grep -q -- "$1" output || die "nothing matches \"$1\" in:"$'\n'"$(cat output)"; }
