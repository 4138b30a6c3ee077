# shellcheck shell=sh
# Finds and kills processes by the BOARDRIG_JOB in their environment.

# tagged PREFIX SESSION: prints the processes whose tag starts with PREFIX, those in SESSION, and whatever descends from
# them or is in a session that one of them leads. So it finds what has cleared its environment, or left its parent.
tagged() {
    {
        grep -ls "BOARDRIG_JOB=$1" /proc/[0-9]*/environ || :
        cat /proc/[0-9]*/stat || :
    } 2>/dev/null | awk -v session="$2" '
        BEGIN { if (session > 1) found[session] = 1 }
        /^\/proc\// { split($0, path, "/"); found[path[3]] = 1; next }
        { pid = $1; sub(/.*\) /, ""); if ($1 != "Z" && $1 != "X") { parent[pid] = $2; leader[pid] = $4 } }
        END {
            do {
                more = 0
                for (pid in parent)
                    if (!(pid in found) && ((parent[pid] in found) || (leader[pid] in found))) more = found[pid] = 1
            } while (more)
            for (pid in parent) if (pid in found) printf "%s ", pid
        }'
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
