# shellcheck shell=sh
# Finds what a script has left running, in a container or on a board. It needs no program, though it uses `sleep`.

# find_leftover SESSION FIRST: sets `leftover` to the name of a process in that session whose id is above FIRST. A bare
# `sleep` does not count: it is what a stopped loop or timer leaves, and it writes nothing.
find_leftover() {
    leftover='' session=$1 first=$2
    for file in /proc/[0-9]*/stat; do
        { read -r stat <"$file"; } 2>/dev/null || continue
        name=${stat#*\(}
        name=${name%\)*}
        # shellcheck disable=SC2086
        set -- ${stat##*\)}
        if [ "$1" != Z ] && [ "$4" = "$session" ] && [ "${stat%% *}" -gt "$first" ] && [ "$name" != sleep ]; then
            leftover=$name
        fi
    done
}

# The same, once it has had two seconds to end.
await_leftovers() {
    ticks=20
    while find_leftover "$1" "$2" && [ -n "$leftover" ] && [ "$ticks" != 0 ]; do
        ticks=$((ticks - 1))
        sleep 0.1 2>/dev/null || :
    done
}
