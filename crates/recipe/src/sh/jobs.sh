# shellcheck shell=dash disable=SC2154 # `guard` sets _boardrig_daemons, _kills, _sources and _trap_exits.
# Keeps a list of the background jobs whose status nobody has looked at, and looks at it in `wait` and at the shell's
# exit. Each line is one whole statement, since they are joined.
#
# The script may make any name read-only and set any IFS. So every variable has the prefix, and `eval` splits lists.

_boardrig_prefix=_boardrig_ _boardrig_shell='' _boardrig_jobs=' ' _boardrig_on_exit='' _boardrig_excused=' '
trap 'exit 1' USR2

# _boardrig_builtin NAME ARGUMENT...: runs the shell's own `wait` or `kill`. In a BusyBox without `command`, our function
# of that name has to make way meanwhile.
_boardrig_builtin() {
    if type command >/dev/null 2>&1; then command "$@"; return $?; fi
    local _boardrig_result=0
    unset -f "$1"
    "$@" || _boardrig_result=$?
    _boardrig_stand_in "$1"
    return "$_boardrig_result"
}

_boardrig_stand_in() {
    eval "$1() { _boardrig_$1 \"\$@\"; }"
}
_boardrig_stand_in wait
_boardrig_stand_in kill

# A tenth of a second. The script may have a function `sleep`, and a small BusyBox sleeps only whole seconds.
_boardrig_pause() (unset -f sleep; sleep 0.1 || usleep 100000)

# A subshell has neither the jobs nor the traps of its parent.
_boardrig_enter() {
    local _boardrig_self=$$
    [ ! -r /proc/self/stat ] || read -r _boardrig_self </proc/self/stat
    _boardrig_self=${_boardrig_self%% *}
    [ "$_boardrig_self" = "$_boardrig_shell" ] || _boardrig_shell=$_boardrig_self _boardrig_jobs=' ' _boardrig_on_exit=''
}

# Messages go to stdout, which callers make the script's stderr. That leaves stderr free to drop what `set -x` prints.
# Once a job has failed, the script's own trap runs in a subshell, where its `exit` cannot undo that.
_boardrig_arm() {
    trap 'if { _boardrig_before_exit $?; } >&2 2>/dev/null; then { _boardrig_return "$_boardrig_status" && :; } 2>/dev/null; eval "$_boardrig_on_exit"; else (_boardrig_return "$_boardrig_status" && :; eval "$_boardrig_on_exit") || :; fi; { _boardrig_exit; } >&2 2>/dev/null' EXIT
}

# Sets $? without tripping `set -e`, as in `_boardrig_return 3 && :`.
_boardrig_return() {
    return "$1"
}

# Follows each `&`.
_boardrig_started() {
    _boardrig_enter
    _boardrig_jobs="$_boardrig_jobs$! "
    [ "$_boardrig_sources:$_boardrig_shell" != "yes:$$" ] || [ -z "${BASH_VERSION-}" ] || _boardrig_adopt_trap
    _boardrig_arm
}

# Takes over an exit trap that a sourced file has set. Only bash can be asked for it; other shells get the alias below.
# shellcheck disable=SC2120
_boardrig_adopt_trap() {
    # shellcheck disable=SC3045
    eval "set -- $(trap -p EXIT)"
    case ${3--} in - | *_boardrig_exit*) ;; *) _boardrig_on_exit=$3 ;; esac
}

# Stands in for the script's own `trap`, which for EXIT would displace ours.
_boardrig_trap() {
    [ "${1-}" != -- ] || shift
    # shellcheck disable=SC2064
    trap "$@" || return $?
    case ${1--p} in -?*) return 0 ;; esac
    local _boardrig_action="$1" _boardrig_signal
    case $1 in - | EXIT | 0) _boardrig_action='' ;; *) shift ;; esac
    for _boardrig_signal in "$@"; do
        case $_boardrig_signal in EXIT | exit | 0) _boardrig_enter; _boardrig_on_exit=$_boardrig_action; _boardrig_arm ;; esac
    done
}
[ "$_boardrig_sources" = no ] || [ -n "${BASH_VERSION-}" ] || alias trap=_boardrig_trap

_boardrig_forget() {
    case $_boardrig_jobs in *" $1 "*) _boardrig_jobs="${_boardrig_jobs%%" $1 "*} ${_boardrig_jobs#*" $1 "}" ;; esac
}

# Fails, and says why, unless this is the status of a job that succeeded or that the script may have stopped.
_boardrig_judge() {
    case $1:$_boardrig_kills in 0:* | 141:* | 129:yes | 130:yes | 143:yes) return 0 ;; esac
    echo "boardrig: a background job exited with status $1"
    return "$1"
}

# Ends a background process whose status reaches no `wait`.
_boardrig_signal() {
    _boardrig_judge "$1" || _boardrig_builtin kill -s USR2 $$
}

# `wait -n` and `kill %1` do not say which process they saw to, so each excuses one job that has that status.
_boardrig_collect() {
    local _boardrig_code=0
    _boardrig_forget "$1"
    _boardrig_builtin wait "$1" || _boardrig_code=$?
    case $_boardrig_excused in *" $_boardrig_code "*) ;; *) _boardrig_judge "$_boardrig_code"; return $? ;; esac
    _boardrig_excused="${_boardrig_excused%%" $_boardrig_code "*} ${_boardrig_excused#*" $_boardrig_code "}"
}

# A shell that has dropped the job then answers 127 for it.
_boardrig_wait_unnamed() {
    local _boardrig_code=0
    _boardrig_builtin wait "$@" || _boardrig_code=$?
    _boardrig_excused="$_boardrig_excused$_boardrig_code 127 "
    return "$_boardrig_code"
}

# The script's `wait`. Unlike the shell's own, it fails if any of the jobs has.
_boardrig_wait() {
    local _boardrig_job _boardrig_failed=0
    _boardrig_enter
    case ${1-} in -*) _boardrig_wait_unnamed "$@"; return $? ;; esac
    for _boardrig_job in "$@"; do
        case $_boardrig_job in %*) _boardrig_wait_unnamed "$_boardrig_job" ;; *) _boardrig_builtin wait "$_boardrig_job" ;; esac || _boardrig_failed=$?
        _boardrig_forget "$_boardrig_job"
    done
    [ $# = 0 ] || return "$_boardrig_failed"
    eval "set -- $_boardrig_jobs"
    for _boardrig_job in "$@"; do
        { _boardrig_collect "$_boardrig_job" || _boardrig_failed=$?; } >&2 2>/dev/null
    done
    _boardrig_builtin wait
    return "$_boardrig_failed"
}

# The script's `kill`. The status of a job that the script stops says nothing.
_boardrig_kill() {
    local _boardrig_job
    _boardrig_builtin kill "$@" || return $?
    case "${1-} ${2-}" in '-0 '* | '-s 0' | -STOP* | -CONT* | -USR*) return 0 ;; esac
    for _boardrig_job in "$@"; do
        case $_boardrig_job in %*) _boardrig_excused="${_boardrig_excused}137 " ;; *) _boardrig_forget "$_boardrig_job" ;; esac
    done
}

# Sets _boardrig_state to ended, running, or harmless for a timer or a daemon with a session of its own, and sets
# _boardrig_name.
_boardrig_look() {
    local _boardrig_pid="$1" _boardrig_stat=''
    _boardrig_state=ended
    { read -r _boardrig_stat <"/proc/$1/stat"; } 2>/dev/null || return 0
    _boardrig_name=${_boardrig_stat#*\(}
    _boardrig_name=${_boardrig_name%\)*}
    eval "set -- ${_boardrig_stat##*\)}"
    [ "$1" != Z ] && [ "$2" = "$_boardrig_shell" ] || return 0
    if [ "$_boardrig_name" = sleep ] || [ "$4" = "$_boardrig_pid" ]; then _boardrig_state=harmless; else _boardrig_state=running; fi
}

# _boardrig_reap TICKS: collects the jobs that end within that many tenths of a second, and leaves the name of one that
# does not in _boardrig_left.
_boardrig_reap() {
    local _boardrig_ticks="$1" _boardrig_job
    _boardrig_left=''
    eval "set -- $_boardrig_jobs"
    for _boardrig_job in "$@"; do
        while _boardrig_look "$_boardrig_job" && [ "$_boardrig_state" = running ] && [ "$_boardrig_ticks" != 0 ]; do
            _boardrig_ticks=$((_boardrig_ticks - 1))
            _boardrig_pause 2>/dev/null || :
        done
        [ "$_boardrig_state" != ended ] || _boardrig_collect "$_boardrig_job" || return $?
        [ "$_boardrig_state" != running ] || _boardrig_left=$_boardrig_name
    done
}

# Fails if a job has. Nothing runs behind a trap that exits, so the jobs get their time before such a one.
_boardrig_before_exit() {
    local _boardrig_grace=0
    _boardrig_status=$1
    [ "$_boardrig_trap_exits:$_boardrig_daemons" != yes:no ] || _boardrig_grace=20
    [ "$1" != 0 ] || _boardrig_reap "$_boardrig_grace" || _boardrig_status=$?
    [ "$_boardrig_status" = "$1" ]
}

# The script's own shell fails on a job that is left.
_boardrig_exit() {
    [ "$_boardrig_status:$_boardrig_daemons" = 0:no ] || exit "$_boardrig_status"
    _boardrig_reap 20 || exit $?
    [ -n "$_boardrig_left" ] && [ "$_boardrig_shell" = $$ ] || exit 0
    echo "boardrig: the script ended while a background job ($_boardrig_left) was still running: \`wait\` for it, or \`kill\` it"
    exit 1
}
