#!/busybox sh
# shellcheck shell=dash
# The guest's first process. It mounts the host's files under a writable layer, and runs the job of guest.sh there.
set -e
/busybox mkdir /bin /host /changes /guest /job
/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done

mount -t 9p -o trans=virtio,msize=512000,ro,cache=loose host /host
mount -t 9p -o trans=virtio,msize=512000 job /job
mount -t tmpfs none /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work none /guest

mount -t proc none /guest/proc
mount -t sysfs none /guest/sys
mount -t devtmpfs none /guest/dev
mkdir /guest/dev/pts /guest/dev/shm
mount -t devpts none /guest/dev/pts
mount -t tmpfs none /guest/dev/shm
mount -t tmpfs none /guest/run
touch /guest/run/tutti-guest # network.sh checks for it
ln -s /proc/self/fd /guest/dev/fd
ln -s fd/0 /guest/dev/stdin
ln -s fd/1 /guest/dev/stdout
ln -s fd/2 /guest/dev/stderr
mount --bind /guest/dev/null /guest/proc/kallsyms # libfabric reads it twice, which takes an emulator seconds
hostname localhost
# shellcheck disable=SC3045 # BusyBox has it
ulimit -l unlimited

status=0
PATH=/usr/sbin:/usr/bin:/bin chroot /guest bash -c "$(cat /job/command)" </guest/dev/null >>/job/output 2>&1 || status=$?
echo "$status" >/job/status
reboot -f
