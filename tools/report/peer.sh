# shellcheck shell=bash
# Finding the RCCL or NCCL that is installed. Tutti has a library of the same name, which may come first.

is_tutti() { [[ $(nm --dynamic --defined-only "$1" 2>/dev/null) == *' tuttiBatchCreate'* ]]; }

# candidate_paths NAME BUILD_DIRECTORY
# The runtime that Tutti was built with comes before the others, since both libraries are loaded into one process.
candidate_paths() {
  local name=$1 folder folders
  IFS=: read -ra folders <<<"${LD_LIBRARY_PATH:-}"
  {
    sed -n 's,^hip_DIR:PATH=\(.*\)/cmake/hip$,\1,p' "$2/CMakeCache.txt"
    printf '%s\n' ${ROCM_PATH:+"$ROCM_PATH/lib"} "${folders[@]}" /opt/rocm/lib /usr/local/cuda/lib64
    PATH=$PATH:/sbin ldconfig -p | sed -n "s,.* => \(.*\)/$name\$,\1,p"
    printf '%s\n' /opt/rocm-*/lib | sort --version-sort --reverse
  } | while read -r folder; do echo "${folder:-.}/$name"; done
}

# find_peer NAME_OR_PATH BUILD_DIRECTORY
# Prints the full path of the first such library that is not Tutti.
find_peer() {
  local file files=("$1")
  [[ $1 == */* ]] || mapfile -t files < <(candidate_paths "$@")
  for file in "${files[@]}"; do
    [[ -f $file ]] || continue
    if ! is_tutti "$file"; then
      realpath "$file"
      return
    fi
    say "$file is Tutti itself, and is passed over" >&2
  done
  return 1
}
