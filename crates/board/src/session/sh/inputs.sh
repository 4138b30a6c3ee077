# shellcheck shell=sh
# The cache of inputs, which is the current folder. An entry is a folder NAME, made as NAME.part and renamed when its
# content has been checked, and a file NAME.list with its listing. The file `used` orders the entries by last use.

hasher=sha256sum

# OpenSSL uses the CPU's SHA instructions, and is several times faster, but slower to start.
prefer_openssl() {
    ! openssl dgst -sha256 -r </dev/null >/dev/null 2>&1 || hasher='openssl dgst -sha256 -r'
}

# Stands for names, sizes, modes, link targets and times. Every file is dated 2020, so any write shows, whatever the
# board's clock says.
listing() (
    cd "$1" || exit
    # A tool that fails must not leave a listing that never changes.
    failed=$({ { find . ! -type d -exec ls -lnd {} + || echo find >&5; } | { sort || echo sort >&5; } |
        sha256sum >&3; } 5>&1) && [ -z "$failed" ]
) 3>&1

# Prints the SHA-256 of each file in a folder, one a line.
hashes() (
    cd "$1" || exit
    # shellcheck disable=SC2086
    find . -type f -exec $hasher {} +
)

is_untouched() {
    [ -d "$1" ] && [ -f "$1.list" ] && now=$(listing "$1") && [ "$now" = "$(cat "$1.list")" ]
}

# Prints what `df` says, the word `entries`, those, the word `used`, and that file.
inventory() {
    discard ./*.part
    df -Pk . 2>/dev/null || :
    echo entries
    for entry in *-*; do
        [ ! -d "$entry" ] || echo "$entry"
    done
    echo used
    cat used 2>/dev/null || :
}

discard() {
    for entry; do
        rm -f "$entry.list"
        rm -rf "$entry" 2>/dev/null || { chmod -R u+rwx "$entry" && rm -rf "$entry"; }
    done
}

mark_used() {
    { { grep -v "$1" used || :; echo "$1"; } | tail -n 2000 >used.new && mv used.new used; } 2>/dev/null || :
}

# receive_file PATH MODE: stores the input, and prints its SHA-256. That is worked out while the data arrives, but not
# with BusyBox's `tee`, which knows no --version and may write a byte at a time.
receive_file() {
    mkdir -p "${1%/*}"
    if tee --version </dev/null >/dev/null 2>&1; then
        { tee "$1" || rm -f "$1"; } | $hasher
        [ -f "$1" ]
    else
        cat >"$1"
        $hasher <"$1"
    fi
    chmod "$2" "$1"
    TZ=UTC touch -t 202001010000 "$1"
}

publish() {
    listing "$1.part" >"$1.list"
    mv "$1.part" "$1"
    mark_used "$1"
}
