#!/usr/bin/env bash
# Runs a command as root in a virtual machine that has RDMA NICs, and exits with its status.
#
#   tests/verbs/guest.sh [--libfabric DIRECTORY] [--seconds N] COMMAND [ARGUMENT...]
#
# The guest is Debian's kernel under QEMU, with the Soft-RoCE devices of network.sh and no network to the outside.
# It sees this machine's files, and what it writes is lost. It takes PATH and the working directory from here.
#
#   --libfabric  use the libfabric.so.1 in this directory
#   --seconds    stop the guest after so long (default 3600)
#   VERBS_GUEST  where the kernel is kept (default /var/cache/tutti/verbs)
set -euo pipefail
# shellcheck source=tools/common.sh
source "$(dirname "$0")/../../tools/common.sh"

PATH=$PATH:/usr/sbin
here=$source_dir/tests/verbs
cache=${VERBS_GUEST:-/var/cache/tutti/verbs}
modules=(virtio_pci 9pnet_virtio 9p overlay dummy veth sch_netem crc32_generic rdma_rxe rdma_ucm)

# Puts a kernel in the cache, and an initramfs with BusyBox and the modules. The packages are unpacked, not installed.
make_image() (
  say "Making the guest's kernel and initramfs in $cache"
  need kmod cpio
  as_root apt-get update -qq || say "Some package lists could not be updated; trying with those at hand"
  mkdir "$scratch/image"
  cd "$scratch/image"
  kernel=$(apt-cache depends linux-image-amd64 | grep -om1 'linux-image-[0-9].*') ||
    die "apt has no linux-image-amd64; the guest needs Debian on x86-64"
  release=${kernel#linux-image-}
  apt-get download -qq -o APT::Sandbox::User=root "$kernel" busybox-static
  for package in *.deb; do dpkg-deb --extract "$package" tree; done

  depmod --basedir tree "$release"
  mkdir -p initramfs/modules
  cp tree/bin/busybox initramfs
  # They are numbered in the order in which they must be loaded.
  modprobe --dirname tree --set-version "$release" --config /dev/null --show-depends --all "${modules[@]}" |
    awk '$1 == "insmod" && !seen[$2]++ { printf "%s initramfs/modules/%02d.ko\n", $2, ++count }' | xargs -L 1 cp
  archive initramfs >modules.cpio
  cp "tree/boot/vmlinuz-$release" kernel
  echo "${modules[*]}" >modules
  mkdir -p "$cache" 2>/dev/null || as_root install -d -o "$EUID" "$cache"
  mv kernel modules.cpio modules "$cache"
  rm -r "$scratch/image"
)

archive() { (cd "$1" && find . | cpio --create --format=newc --quiet); }

seconds=3600
# rxm's default queues are longer than Soft-RoCE allows.
environment=("PATH=$PATH" HOME=/root FI_UNIVERSE_SIZE=16 NCCL_SOCKET_IFNAME=eth0)
while [[ ${1:-} == --* ]]; do
  case $1 in
    --libfabric)
      [[ -e ${2:-}/libfabric.so.1 ]] || die "--libfabric needs a directory with libfabric.so.1"
      environment+=("LD_LIBRARY_PATH=$(realpath "$2")")
      ;;
    --seconds)
      [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || die "--seconds needs a number"
      seconds=$2
      ;;
    *) die "there is no option $1" ;;
  esac
  shift 2
done
(($# > 0)) || die "name a command to run"

scratch=$(mktemp -d)
trap 'jobs -pr | xargs -r kill; rm -r "$scratch"' EXIT
need qemu-system-x86=qemu-system-x86_64 cpio iproute2 ibverbs-providers
[[ $(cat "$cache/modules" 2>/dev/null) == "${modules[*]}" ]] || make_image

mkdir "$scratch"/{initramfs,job}
cp "$here/init.sh" "$scratch/initramfs/init"
archive "$scratch/initramfs" | cat "$cache/modules.cpio" - >"$scratch/initrd"
echo "${here@Q}/network.sh make && cd ${PWD@Q} && exec env ${environment[*]@Q} ${*@Q}" >"$scratch/job/command"
touch "$scratch/job/output"

# Inside a virtual machine without these CPU flags, /dev/kvm may open and yet never boot a kernel.
accelerator=(-accel tcg)
if [[ -w /dev/kvm ]] && grep --quiet --word-regexp --extended-regexp 'vmx|svm' /proc/cpuinfo; then
  accelerator=(-accel kvm -accel tcg)
fi
timeout --foreground "$seconds" qemu-system-x86_64 "${accelerator[@]}" -cpu max -smp 2 -m 4G -nodefaults -display none -no-reboot \
  -kernel "$cache/kernel" -initrd "$scratch/initrd" -serial "file:$scratch/console" \
  -append 'console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests tsc=reliable' \
  -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
  -virtfs "local,path=$scratch/job,mount_tag=job,security_model=none" </dev/null &
tail --follow --lines=+1 --sleep-interval=0.2 --pid=$! "$scratch/job/output"

if [[ ! -s $scratch/job/status ]]; then
  tail --lines=60 "$scratch/console" >&2
  wait $! || (($? != 124)) || die "the command did not end within $seconds s"
  die "the guest stopped before the command ended"
fi
exit "$(<"$scratch/job/status")"
