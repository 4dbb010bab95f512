# shellcheck shell=bash
# What the tests of installations share.

# shellcheck source=tools/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../tools/common.sh"

# expect LINES PATTERN COMMAND...
expect() {
  local lines=$1 pattern=$2 output
  shift 2
  output=$(timeout 120 "$@" 2>&1) || die "$* failed:"$'\n'"$output"
  [[ $(grep -c "$pattern" <<<"$output") == "$lines" ]] || die "wanted $lines of \"$pattern\" from $*:"$'\n'"$output"
}

# clone_head DIRECTORY
# Makes a bare repository whose branch main is the checkout's HEAD.
clone_head() {
  git init --quiet --bare "$1"
  git -C "$source_dir" push --quiet "$PWD/$1" HEAD:refs/heads/main --receive-pack='git -c receive.shallowUpdate=true receive-pack'
  git -C "$1" symbolic-ref HEAD refs/heads/main
}
