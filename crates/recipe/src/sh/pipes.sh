# shellcheck shell=dash
# What the pipelines that `guard` has rewritten call. Each line is one whole statement, since they are joined.

# _boardrig_pipe COUNT: reads `:STATUS` from each stage and `last:STATUS` from the last, and returns the status of the
# pipeline. It runs in a subshell. It does not wait for the end of its input, which in mksh a stage's job can hold open.
_boardrig_pipe() {
    _boardrig_missing=$1 _boardrig_worst=0
    while [ "$_boardrig_missing" != 0 ] && read -r _boardrig_line; do
        _boardrig_missing=$((_boardrig_missing - 1))
        case $_boardrig_worst/$_boardrig_line in *:0) ;; */last:* | 0/*) _boardrig_worst=${_boardrig_line#*:} ;; esac
    done
    [ "$_boardrig_missing" = 0 ] || return 137
    return "$_boardrig_worst"
} 2>/dev/null
