#!/usr/bin/env bash
# Runs a command where ROCm's compiler and libraries are installed, on a machine that has none:
#
#   tools/rocm-root.sh cmake -S . -B build/amd -DTUTTI_BACKEND=amd -DCMAKE_HIP_ARCHITECTURES=gfx942
#
# That place is a chroot of Debian testing (2 GB, made on first use from this machine's Debian mirror)
# in which the source tree has its usual path. It needs root. HIP 6 is installed there, and HIP 7 is in /opt/hip7.
#
#   ROCM_CHROOT    where the chroot is kept (default /var/cache/tutti/rocm)
#   DEBIAN_MIRROR  the mirror, if apt's sources name none
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/common.sh"

root=${ROCM_CHROOT:-/var/cache/tutti/rocm}
suite=forky
packages=(hipcc libamdhip64-dev cmake ninja-build g++ libopenmpi-dev libfmt-dev libcli11-dev libhwloc-dev nlohmann-json3-dev
  libfabric-dev zlib1g-dev libzstd-dev python3 libgtest-dev libgmock-dev librapidcheck-dev)

debian_mirror() {
  # shellcheck disable=SC2016 # a field of apt's, not of the shell's
  apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1
}

inside() {
  # shellcheck disable=SC2016 # for the inner shell
  as_root unshare --mount bash -euc '
    root=$1 tree=$2
    shift 2
    mkdir -p "$root$tree"
    mount --bind "$tree" "$root$tree"
    mount -t proc proc "$root/proc"
    exec chroot "$root" env -i -C "$tree" PATH=/usr/sbin:/usr/bin HOME=/root DEBIAN_FRONTEND=noninteractive \
      ${http_proxy:+"http_proxy=$http_proxy"} "$@"' - "$root" "$source_dir" "$@"
}

(($# > 0)) || die "name a command to run"

if [[ ! -e $root/.bootstrapped ]]; then
  need debootstrap
  as_root apt-get update -qq
  mirror=${DEBIAN_MIRROR:-$(debian_mirror)}
  [[ -n $mirror ]] || die "apt's sources name no Debian mirror; set DEBIAN_MIRROR"
  say "Making a chroot of Debian $suite in $root"
  as_root mkdir -p "$root"
  as_root debootstrap --variant=minbase "$suite" "$root" "$mirror" sid >/dev/null
  apt-config dump Acquire::http Acquire::Check-Valid-Until Acquire::Check-Date |
    as_root tee "$root/etc/apt/apt.conf.d/50outer" >/dev/null
  as_root touch "$root/.bootstrapped"
fi

if [[ $(cat "$root/.packages" 2>/dev/null) != "${packages[*]}" ]]; then
  say "Installing in the chroot: ${packages[*]}"
  inside apt-get update -qq
  inside apt-get install -o Dpkg::Use-Pty=0 -qq --no-install-recommends "${packages[@]}" >/dev/null
  inside apt-get clean
  echo "${packages[*]}" | as_root tee "$root/.packages" >/dev/null
fi

# hipBLAS without rocBLAS, which takes 4 GB: enough to link a program with --allow-shlib-undefined.
if [[ ! -e $root/opt/hipblas ]]; then
  say "Unpacking hipBLAS into the chroot's /opt/hipblas"
  # shellcheck disable=SC2016 # for the inner shell
  inside sh -ec 'cd "$(mktemp -d)"
    apt-get download -qq -o APT::Sandbox::User=root libhipblas-dev libhipblas-common-dev "?name(^libhipblas[0-9]+$)"
    for package in *.deb; do dpkg-deb --extract "$package" tree; done
    mv tree/usr /opt/hipblas'
fi

# HIP 7 from Debian experimental, beside the installed HIP 6. Its comgr needs a newer LLVM, which testing has.
if [[ ! -e $root/opt/hip7 ]]; then
  say "Unpacking HIP 7 into the chroot's /opt/hip7"
  # shellcheck disable=SC2016 # for the inner shell
  inside bash -ec 'cd "$(mktemp -d)"
    mkdir lists
    sed "s/ $1 / experimental /" /etc/apt/sources.list >experimental.list
    apart=(-qq -o APT::Sandbox::User=root -o Dir::Etc::SourceList="$PWD/experimental.list" -o Dir::State::Lists="$PWD/lists"
      -o Dir::Cache="$PWD")
    apt-get "${apart[@]}" update
    apt-get "${apart[@]}" download {libamdhip64-7,libhsa-runtime64-1,libamd-comgr3,lib{amdhip64,hsa-runtime,amd-comgr}-dev}/experimental
    llvm=$(dpkg-deb --field libamd-comgr3_*.deb Depends | grep -oE "libllvm[0-9]+|libclang-common-[0-9]+-dev")
    apt-get update -qq
    apt-get install -o Dpkg::Use-Pty=0 -qq --no-install-recommends $llvm >/dev/null
    apt-get clean
    for package in *.deb; do dpkg-deb --extract "$package" tree; done
    ln -s /usr/bin tree/usr/bin # the CMake package requires this folder
    mv tree/usr /opt/hip7
    rm -r "$PWD"' - "$suite"
fi

inside "$@"
