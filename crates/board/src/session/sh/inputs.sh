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
    find . ! -type d -print0 | xargs -0 ls -lnd /dev/null | grep -v ' /dev/null$' | sort | sha256sum
)

# Prints the SHA-256 of each file in a folder, one a line.
hashes() (
    cd "$1" || exit
    # The extra file keeps the hasher from reading its input when there are no others.
    # shellcheck disable=SC2086
    find . -type f -print0 | xargs -0 $hasher /dev/null | grep -v '^[0-9a-f]* ./dev/null$' || :
)

is_untouched() {
    [ -d "$1" ] && [ -f "$1.list" ] && [ "$(listing "$1")" = "$(cat "$1.list")" ]
}

# Prints the free KiB, the entries, the word `used`, and that file.
inventory() {
    discard ./*.part
    df -Pk . | awk 'NR > 1 { for (i = 2; i <= NF; i++) if ($i ~ /%$/) free = $(i - 1) } END { print free }'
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

# receive_file PATH MODE: stores the input, and prints its SHA-256, which is worked out while the data arrives.
receive_file() {
    mkdir -p "${1%/*}"
    { tee "$1" || rm -f "$1"; } | $hasher
    [ -f "$1" ]
    chmod "$2" "$1"
    TZ=UTC touch -t 202001010000 "$1"
}

publish() {
    listing "$1.part" >"$1.list"
    mv "$1.part" "$1"
    mark_used "$1"
}
