# shellcheck shell=sh
# What `workdir.rs` has to know of a board's folders. It changes nothing.

# Sets `existing` to a folder, or to the nearest one above it if it is yet to be made.
find_existing() {
    existing=$1
    until [ -d "$existing/" ]; do existing=${existing%/*}; done
    existing=$existing/
}

# describe FOLDER: prints three lines: the folder, whether this account may write there, and its real place.
describe() {
    find_existing "$1"
    printf '%s\n' "$1"
    if [ -w "$existing" ] && [ -x "$existing" ]; then echo writable; else echo denied; fi
    if cd -P "$existing" 2>/dev/null; then printf '%s\n' "$PWD"; else printf '%s\n' "$1"; fi
}

# describe_shared PARENT: describes boardrig's folder in a place that accounts share. If another account has made that
# folder, this one gets one of its own.
describe_shared() {
    if [ -d "$1/boardrig" ] && [ ! -w "$1/boardrig" ]; then
        describe "$1/boardrig-$(id -u)"
    else
        describe "$1/boardrig"
    fi
}

# describe_defaults HOME: the folders that a board without `workdir` may get, the best first.
describe_defaults() {
    describe_shared /var/tmp
    [ ! -d /data/local/tmp ] || describe_shared /data/local/tmp
    # The home of root comes first, so that all who use `sudo` have one folder.
    for home in ~root "$1"; do
        case $home in /*) [ ! -d "$home" ] || describe "${home%/}/.boardrig-work" ;; esac
    done
    [ ! -d /tmp ] || describe_shared /tmp
}

# Prints an empty line, and the table of mounts.
list_mounts() {
    echo
    cat /proc/mounts 2>/dev/null || :
}
