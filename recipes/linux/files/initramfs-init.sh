#!/bin/busybox sh
# shellcheck shell=sh
# Loads the drivers for the card, and hands over to the filesystem that `root=` names.
/bin/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
exec >/dev/console 2>&1
while read -r module; do insmod "/modules/$module"; done </modules/order

root=$(tr ' ' '\n' </proc/cmdline | sed -n 's/^root=//p' | tail -n 1)
tries=0
until device=$(findfs "$root" 2>/dev/null) && [ -b "$device" ]; do
    tries=$((tries + 1))
    if [ "$tries" -gt 150 ]; then
        echo "initramfs: there is no root filesystem at root=$root"
        exit 1
    fi
    sleep 0.2
done
mount -t ext4 "$device" /root || exit 1
mount -o move /dev /root/dev
mount -o move /proc /root/proc
exec /bin/busybox switch_root /root /sbin/init
