# The guest's init: sets the system up, runs the command, and leaves its status for the host.
set -e
. /run/settings
export PATH=/run/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin:/busybox HOME=/root LANG=C.UTF-8
/bin/busybox mount -t proc proc /proc
/bin/busybox mkdir -p /busybox /dev/pts /dev/shm
/bin/busybox --install -s /busybox
mount -t sysfs sys /sys
mount -t devpts -o ptmxmode=666 pts /dev/pts
mount -t tmpfs shm /dev/shm
mount -t tmpfs tmp /tmp
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
ip link set lo up
stty -onlcr
ldconfig -X

# The tree and the shared folders have the paths that they have on the host.
share() {
    mkdir -p "$2"
    mount -t 9p -o trans=virtio,version=9p2000.L,cache=mmap,msize=262144 "$1" "$2"
}
mkdir -p "$tree"
mount --bind /run/tree "$tree"
share programs "$programs"
share scratch "$scratch"
cp -r /run/site/* /usr/local/lib/python3*/dist-packages/

cd "$tree"
mkfifo /tmp/ended
# No terminal, as under CI. The pipe ends once nothing that the command left behind holds it.
{
    set +e
    sh -c "$command" </dev/null 2>&1
    echo $? >"$scratch/status"
    echo >/tmp/ended
} | cat &
printer=$!
read -r _ </tmp/ended
for pause in 0.01 0.1 1 2; do [ -e /proc/$printer ] && sleep $pause; done
echo 0 >/proc/sys/kernel/printk
poweroff -f
