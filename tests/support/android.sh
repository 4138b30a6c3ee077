# shellcheck shell=sh
# android.sh TOOLS UID PORT: boots a device from the folder `root`, as the first process of new mount and PID namespaces.
# As on Android, the programs are in /system/bin, only /data can be written, and there is no /tmp or /var. Libraries are
# this machine's.
set -eu
tools=$1 uid=$2 port=$3

mkdir -p root/data/local/tmp root/dev root/etc root/proc root/sys root/usr/lib root/vendor
chown 2000:2000 root/data/local/tmp
ln -sfn system/bin root/bin
printf '%s\n' root:x:0:0::/:/system/bin/sh shell:x:2000:2000::/:/system/bin/sh >root/etc/passwd
for folder in lib lib64 usr/lib64; do
    [ ! -d "/$folder" ] || mkdir -p "root/$folder"
done

mount --bind root root
mount --bind root/data root/data
mount -o remount,bind,ro root
for folder in lib lib64 usr/lib usr/lib64; do
    [ ! -d "/$folder" ] || mount --bind -o ro "/$folder" "root/$folder"
done
mount --bind -o ro "$tools" root/vendor
mount -t proc -o hidepid=2 none root/proc
cat /proc/sys/kernel/random/uuid >boot_id
mount --bind boot_id root/proc/sys/kernel/random/boot_id
mount -t tmpfs -o mode=755 none root/dev
cp -a /dev/null /dev/zero /dev/urandom /dev/tty root/dev
mkdir root/dev/pts
mount -t devpts -o newinstance,ptmxmode=666 none root/dev/pts
ln -s pts/ptmx root/dev/ptmx

umask 0
# This shell stays, to collect orphans as init does.
env -i PATH=/system/bin ADBD_PORT="$port" LD_LIBRARY_PATH=/vendor/libraries \
    "$(command -v chroot)" --userspec="$uid:$uid" root /vendor/adbd &
wait
