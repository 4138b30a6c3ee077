# shellcheck shell=sh
# Finds what a script has left running, in a container or on a board. It needs no program, but uses `sleep`, and `grep`
# and `ls` for a process that has left the session.

# find_leftover SESSION TEST OUTPUTS: sets `leftover` to the name of a process for whose id TEST succeeds, and that is in
# that session or works on the folder OUTPUTS, if one is named.
# A bare `sleep` does not count: it is what a stopped loop or timer leaves, and it writes nothing.
find_leftover() {
    leftover='' session=$1 is_of_script=$2 outputs=$3
    for file in /proc/[0-9]*/stat; do
        { read -r stat <"$file"; } 2>/dev/null || continue
        name=${stat#*\(}
        name=${name%\)*}
        # shellcheck disable=SC2086
        set -- ${stat##*\)}
        if [ "$1" = Z ] || [ "$name" = sleep ] || ! "$is_of_script" "${stat%% *}"; then continue; fi
        if [ "$4" = "$session" ] || works_on "${file%/stat}" "$outputs" 2>/dev/null; then leftover=$name; fi
    done
}

# works_on /proc/PID FOLDER: whether the process names the folder in its command line, or has a file in it open.
works_on() {
    [ -n "$2" ] || return
    if grep -qF -e "$2" "$1/cmdline"; then return 0; fi
    # shellcheck disable=SC2010 # Not every board has `readlink`, or a `find` that reads links.
    resolved=$(cd -P "$2" && pwd) && ls -l "$1/fd" | grep -qF -e "> $resolved/"
}

# The same, once it has had two seconds to end.
await_leftovers() {
    ticks=20
    while find_leftover "$@" && [ -n "$leftover" ] && [ "$ticks" != 0 ]; do
        ticks=$((ticks - 1))
        # A small BusyBox sleeps only whole seconds.
        sleep 0.1 2>/dev/null || usleep 100000 2>/dev/null || :
    done
}
