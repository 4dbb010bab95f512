# shellcheck shell=bash
# What the scripts share: installing what is missing, and building.

source_dir=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

say() { printf '==> %s\n' "$*"; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    die "this needs root, and there is no sudo: $*"
  fi
}

# need PACKAGE[=COMMAND]...
# Installs the Debian packages that are missing. One counts as present if COMMAND is on the PATH.
need() {
  if ! command -v dpkg-query >/dev/null; then
    say "This is not Debian or Ubuntu. Going on as if it had its own versions of: ${*%=*}"
    return
  fi
  local wanted missing=()
  for wanted in "$@"; do
    if [[ $wanted == *=* ]] && command -v "${wanted#*=}" >/dev/null; then continue; fi
    if [[ $(dpkg-query --show --showformat='${db:Status-Status}' "${wanted%=*}" 2>/dev/null) != installed ]]; then
      missing+=("${wanted%=*}")
    fi
  done
  ((${#missing[@]} > 0)) || return 0
  say "Installing with apt-get: ${missing[*]}"
  as_root apt-get update -qq || say "Some package lists could not be updated; trying with those at hand"
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

need_build_tools() {
  need g++=g++ cmake=cmake ninja-build=ninja libfmt-dev libcli11-dev libhwloc-dev libfabric-dev nlohmann-json3-dev \
    zlib1g-dev libzstd-dev openmpi-bin=mpirun libopenmpi-dev=mpicc
}

need_test_tools() {
  need_build_tools
  need libgtest-dev libgmock-dev librapidcheck-dev libopenblas-dev iproute2=ip
}

# configure DIRECTORY [CMAKE_ARGUMENT...]
configure() { CMAKE_GENERATOR=Ninja cmake -S "$source_dir" --log-level=NOTICE -B "$@"; }

# build DIRECTORY TARGET [CMAKE_ARGUMENT...]
build() {
  local directory=$1 target=$2
  shift 2
  say "Building in $directory"
  configure "$directory" "$@"
  cmake --build "$directory" --target "$target" --parallel "$(nproc)"
}

# The back end that DIRECTORY was configured for.
backend_of() { sed -n 's/^TUTTI_BACKEND:[A-Z]*=//p' "$1/CMakeCache.txt"; }

# count_gpus BACKEND
# Those that a process sees: no more than a list of visible devices names.
count_gpus() {
  local count=0 list devices
  case $1 in
    amd) count=$(cat /sys/class/kfd/kfd/topology/nodes/*/gpu_id 2>/dev/null | grep -cvx 0 || true) ;;
    nvidia) count=$(nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU' || true) ;;
  esac
  for list in "${ROCR_VISIBLE_DEVICES:-}" "${HIP_VISIBLE_DEVICES:-${CUDA_VISIBLE_DEVICES:-}}"; do
    IFS=, read -ra devices <<<"$list"
    if [[ -n $list ]] && ((${#devices[@]} < count)); then count=${#devices[@]}; fi
  done
  echo "$count"
}
