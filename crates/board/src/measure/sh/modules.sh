# shellcheck shell=sh
PATH=$PATH:/sbin:/usr/sbin

# The programs give little more than an errno; the reason is in the kernel's log.
explain() {
    echo "$1"
    echo "the kernel's last messages:"
    dmesg 2>&1 | tail -n 12 | sed 's/^/  /'
    exit 1
}

# Without `lsmod` a loaded module must not pass for one that is not.
loaded() {
    for name; do
        if { lsmod || cat /proc/modules; } 2>/dev/null | grep -q "^$name "; then echo "$name"; fi
    done
}

unload() {
    for name in $(loaded "$@"); do
        said=$(rmmod "$name" 2>&1) || explain "$name cannot be unloaded: $said"
    done
}

# load NAME FILE DEPENDENCY...
load() {
    module=$1 file=$2
    shift 2
    for needed; do
        [ -n "$(loaded "$needed")" ] || said=$(modprobe "$needed" 2>&1) || explain "$module needs $needed: $said"
    done
    said=$(insmod "$file" 2>&1) || explain "$module does not load: $said"
}

await() {
    waited=0
    until [ -e "$1" ]; do
        [ "$waited" -lt 15 ] || explain "$1 has not appeared after 15 s, so its driver found no device"
        sleep 1
        waited=$((waited + 1))
    done
}
