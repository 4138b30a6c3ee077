# shellcheck shell=sh
# What a shell is told before its first command. Commands that run `inline` can use these functions.

# find_program WORD: sets `program` to the file that the shell would start for this word, or fails. It stands in for
# `command -v`, since a small BusyBox has no `command`.
find_program() {
    case $1 in
    */*) _folders=: ;;
    *) _folders=$PATH: ;;
    esac
    while [ -n "$_folders" ]; do
        program=${_folders%%:*}
        program=${program:+$program/}$1
        _folders=${_folders#*:}
        if [ -f "$program" ] && [ -x "$program" ]; then return 0; fi
    done
    return 1
}

# By its path, since a command may set another PATH. Some builds of BusyBox start their applets without one.
if find_program setsid; then
    _setsid=$program
elif type setsid >/dev/null 2>&1; then
    _setsid=setsid
else
    _setsid=
fi

# read_stat PROCESS: sets `_group`, `_session`, and `_start` to the clock tick at which that process began.
read_stat() {
    { read -r _stat <"/proc/$1/stat"; } 2>/dev/null || return
    # shellcheck disable=SC2086
    set -- ${_stat##*\)}
    _group=$3 _session=$4 _start=${20}
}

# Process ids cannot tell what is newer than a command, since they start again when they run out.
note_job_start() {
    read_stat $$
    _job_group=$_group
    _job_start=$(read_stat self && echo "$_start")
}

began_with_job() {
    read_stat "$1" && [ "$_start" -ge "$_job_start" ]
}

# Without `setsid`, commands stay in this shell's session and group. What is theirs is told by a tag, or else by when it
# began: a process shows no tag while it starts a program, or once it has cleared its environment.
is_of_job() {
    case $({ cat "/proc/$1/environ"; } 2>/dev/null) in
    *"=${BOARDRIG_JOB}job"*) return 0 ;;
    *BOARDRIG_JOB=*) return 1 ;;
    *) began_with_job "$1" && [ "$_group" = "$_job_group" ] ;;
    esac
}

# Tells without `setsid` whether the last command has left something running.
has_left() {
    if grep -qs "=${BOARDRIG_JOB}job" /proc/[0-9]*/environ; then return 0; fi
    for _process in /proc/[0-9]*; do
        _process=${_process#/proc/}
        if read_stat "$_process" && [ "$_group" = "$_job_group" ] && is_of_job "$_process"; then return 0; fi
    done
    return 1
}

# For `sh -c`: leaves a process in this session, and becomes its arguments. By that anchor `stop.sh` finds the session
# of daemons whose script has ended, and meanwhile no other process can get the session's number.
# shellcheck disable=SC2016
_anchor='(BOARDRIG_ANCHOR=1 sleep 2000000000 </dev/null >/dev/null 2>&1 &); exec "$@"'

# Android's shell needs a file for each here-document, and this is the one place where it may make one.
[ ! -w /data/local/tmp ] || export TMPDIR=/data/local/tmp

# In mksh `printf` is a program, which would show its text to `ps` and take no more than 128 KiB of it.
if [ -n "${KSH_VERSION-}" ]; then
    printf() {
        case $#:$1 in
        2:%s) print -rn -- "$2" ;;
        '2:%s\n') print -r -- "$2" ;;
        *) env printf "$@" ;;
        esac
    }
fi
