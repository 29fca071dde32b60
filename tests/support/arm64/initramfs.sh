#!/busybox sh
# The guest's first program. It mounts the system and this run's disk, and hands over to the latter.
set -e
/busybox mkdir -p /dev /system
/busybox mount -t devtmpfs dev /dev
for module in /*.ko; do /busybox insmod "$module"; done
/busybox mount -t ext4 -o noatime,noinit_itable /dev/vda /system
/busybox mount -t ext4 -o noatime,noinit_itable /dev/vdb /system/run
/busybox mount --move /dev /system/dev
exec /busybox switch_root /system /bin/sh /run/init.sh
