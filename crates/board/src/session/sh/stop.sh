# shellcheck shell=sh
# Finds and kills processes by the BOARDRIG_JOB in their environment.

# tagged PREFIX SESSION: prints the processes whose tag starts with PREFIX, those in SESSION, and whatever descends from
# them or is in a session that one of them leads or anchors. So it finds what has cleared its environment, or left its parent.
tagged() {
    found=' '
    [ "$2" -le 1 ] || found=" $2 "
    files=$(grep -ls "BOARDRIG_JOB=$1" /proc/[0-9]*/environ) || :
    for file in $files; do
        file=${file#/proc/}
        found="$found${file%/*} "
    done
    # shellcheck disable=SC2013,SC2086 # These paths have no blanks.
    for file in $(grep -ls BOARDRIG_ANCHOR= /dev/null $files); do
        { read -r row <"${file%environ}stat"; } 2>/dev/null || continue
        set -- ${row##*\)}
        found="$found$4 "
    done
    # PID:PARENT:SESSION of each process that has not ended.
    table=$(cat /proc/[0-9]*/stat 2>/dev/null | sed -n 's/ (.*) [^ZX] \([0-9]*\) [0-9]* \([0-9]*\) [^)]*$/:\1:\2/p')
    [ -n "$table" ] || { echo "the processes in /proc cannot be listed" >&2 && return 1; }
    known=
    until [ "$known" = "$found" ]; do
        known=$found live=
        for row in $table; do
            pid=${row%%:*} row=${row#*:}
            case $found in
            *" $pid "*) live="$live$pid " ;;
            *" ${row%:*} "* | *" ${row#*:} "*) found="$found$pid " ;;
            esac
        done
    done
    echo "$live"
}

# stop_tagged PREFIX SESSION: kills them one by one, since not every `kill` takes a group, and waits until they are gone.
# shellcheck disable=SC2086 # The lists are numbers.
stop_tagged() {
    rounds=0
    while :; do
        victims=$(tagged "$1" "$2") || return
        [ -n "$victims" ] || return 0
        if [ "$rounds" -ge 8 ]; then
            echo "process ${victims%% *} survives SIGKILL" >&2
            return 1
        fi
        [ "$rounds" -lt 3 ] || sleep 1
        rounds=$((rounds + 1))
        # Stopped processes cannot fork, and still show what they forked meanwhile.
        kill -STOP $victims 2>/dev/null || :
        victims="$victims $(tagged "$1" "$2")" || :
        kill -KILL $victims 2>/dev/null || :
    done
}
