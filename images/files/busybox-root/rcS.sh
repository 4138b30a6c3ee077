#!/bin/sh
# Brings up a root filesystem that has BusyBox and little else.
/bin/busybox mount -t proc proc /proc 2>/dev/null
mount -o remount,rw /
[ -e /bin/ls ] || /bin/busybox --install -s /bin
mount -t sysfs sys /sys
[ -c /dev/null ] || mount -t devtmpfs dev /dev
mkdir -p /dev/pts
mount -t devpts pts /dev/pts
mount -t tmpfs run /run
mount -t tmpfs tmp /tmp
hostname -F /etc/hostname

sed '/^[#;]/d' /etc/modules-load.d/*.conf 2>/dev/null | xargs -r modprobe -a
for script in /etc/init.d/S??*; do
    [ ! -x "$script" ] || "$script" start
done
ip link set lo up
udhcpc -i eth0 -s /etc/udhcpc.sh -t 0 -T 1 -f >/dev/null 2>&1 &
