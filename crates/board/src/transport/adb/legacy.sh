# shellcheck shell=sh
# The device's side of `legacy.rs`. It is sent as one line of at most 4 KiB. Each of the first two functions is run in a
# terminal of its own.
#
# adbd hangs a terminal up when its shell has ended, and finds it by a number that the next terminal may get. So a shell
# stays a second for its last output to be read, and its terminal stays open a second longer than the shell.

# Prints `@boardrig pipe PID`, and then whatever is written to the stdout of that process, which the writer has to kill.
show_errors() {
    for tool in stty dd cat sleep; do
        type "$tool" >/dev/null 2>&1 || { echo "@boardrig lacks $tool"; sleep 1; exit; }
    done
    stty -opost || exit
    exec 3>&2 2>/dev/null
    sh -c 'echo "@boardrig pipe $$" >&3; exec sleep 60' | cat
    sleep 1
    trap '' HUP
    (sleep 1 &)
}

# run_between_pipes PID LINE. `dd` only reads and writes, where BusyBox's `cat` may try sendfile on the terminal.
run_between_pipes() {
    stty sane -echo -opost -isig -ixon || exit
    exec 2>/dev/null
    dd bs=4096 | {
        run_without_terminal "$@" | cat
        sleep 1
        trap '' HUP
        kill $$
        sleep 1
    }
}

# sudo would read from the terminal, if it had one.
run_without_terminal() {
    exec 2>"/proc/$1/fd/1"
    kill "$1"
    ! type setsid >/dev/null 2>&1 || exec setsid sh -c "$2"
    exec sh -c "$2"
}
