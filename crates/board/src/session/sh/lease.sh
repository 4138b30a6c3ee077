# shellcheck shell=sh
# The lease. It follows stop.sh, and is given: workdir, shared (the start of a path in /tmp, or nothing), family, token
# and holder.
#
# A claim is an empty file, PLACE.FAMILY.BOOT.PID.START.TOKEN, that counts for as long as that process lives. Whoever
# makes a claim and then sees no other one has the board, and says so in a second file, CLAIM.held. No clock is read, and
# nobody ever removes a live claim but its own.
# shellcheck disable=SC2154

read -r boot </proc/sys/kernel/random/boot_id
boot=${boot%%-*}

# Sets `started` to the time at which a running process began.
start_of() {
    { read -r started <"/proc/$1/stat"; } 2>/dev/null || return 1
    # shellcheck disable=SC2086
    set -- ${started##*) }
    started=${20}
    [ "$1" != Z ]
}

# Takes a claim's name apart, and says whether its process lives.
is_live() {
    rest=$1
    its_token=${rest##*.} rest=${rest%.*}
    its_start=${rest##*.} rest=${rest%.*}
    its_pid=${rest##*.} rest=${rest%.*}
    its_boot=${rest##*.}
    [ "$its_boot" = "$boot" ] || return 1
    if start_of "$its_pid"; then
        [ "$started" = "$its_start" ]
    else
        # With `hidepid`, other users' processes are not in /proc.
        [ ! -d "/proc/$its_pid" ] && case $(kill -0 "$its_pid" 2>&1) in *ermitted*) ;; *) false ;; esac
    fi
}

# Runs a function on each claim that could stand in our way. A project that has several boards behind one SSH server
# tells them apart by their work folders, so its own claims in /tmp do not count.
each_rival() {
    for claim in "$workdir/boardrig-lease".* ${shared:+"$shared".*}; do
        case $claim in *.held | *".$token" | "$shared.$family".*) continue ;; esac
        [ ! -e "$claim" ] || "$1" "$claim"
    done
}

note_rival() {
    if ! is_live "$1"; then
        dead="$dead $its_token"
    elif [ -e "$1.held" ]; then
        rival="busy $(head -n 1 "$1.held" 2>/dev/null)"
    else
        rival=${rival:-contested}
    fi
}

drop_if_dead() {
    is_live "$1" || rm -f "$1.held" "$1" 2>/dev/null
}

end_rival() {
    ! is_live "$1" || kill -TERM "$its_pid"
}

# Prints who holds the board, if anyone does.
look() {
    rival='' dead=''
    each_rival note_rival
    echo "$rival"
}

withdraw() {
    rm -f "$ours.held" "$ours" ${ours_shared:+"$ours_shared.held" "$ours_shared"} 2>/dev/null
}

# The order matters: first no new command can start, then none runs, then the board is as it was, and then it is free.
finish() {
    trap '' HUP INT TERM
    kill -KILL "$watchdog" 2>/dev/null
    rm -f "$ours.held"
    stop_tagged "$token-w" 0 2>/dev/null
    survivors=$?
    undo=$workdir/boardrig-undo.sh
    if [ -f "$undo" ]; then
        { sh "$undo" && rm -f "$undo"; } </dev/null >/dev/null 2>&1
    fi
    clear_scratch
    # A claim that stays behind makes the next holder try again, and refuse the board if that fails too.
    [ "$survivors" != 0 ] || withdraw
    echo ended
    exit
}

clear_scratch() {
    rm -rf "$scratch" 2>/dev/null || { chmod -R u+rwx "$scratch" && rm -rf "$scratch"; } 2>/dev/null
}

refuse() {
    withdraw
    echo "$1"
    return 1
}

# Prints `held`, `busy WHO`, `contested`, `unwritable WHY`, `noexec`, `lacks TOOL` or `stuck WHY`.
claim() {
    for tool in awk cat chmod df du find grep head ls mkdir mv rm sha256sum sleep sort tail tar tee touch xargs; do
        command -v $tool >/dev/null || { echo "lacks $tool" && return 1; }
    done
    start_of $$
    ours=$workdir/boardrig-lease.$family.$boot.$$.$started.$token
    ours_shared=${shared:+$shared.$family.$boot.$$.$started.$token}
    scratch=$workdir/boardrig-scratch
    why=$({ mkdir -p "$workdir" && true >"$ours"; } 2>&1) || refuse "unwritable ${why##*: }" || return
    { true >"$ours_shared"; } 2>/dev/null || ours_shared=''
    look >/dev/null
    [ -z "$rival" ] || refuse "$rival" || return
    for gone in $dead; do
        why=$(stop_tagged "$gone-w" 0 2>&1) || refuse "stuck $why" || return
    done
    each_rival drop_if_dead
    clear_scratch
    why=$({ mkdir -p "$scratch" && true >"$scratch/x" && chmod +x "$scratch/x" && true >"$ours.held"; } 2>&1) ||
        refuse "unwritable ${why##*: }" || return
    "$scratch/x" 2>/dev/null || refuse noexec || return
    rm -f "$scratch/x"
    # On a full disk the holder stays unnamed, and the lease still works.
    for file in "$ours.held" ${ours_shared:+"$ours_shared.held"}; do
        { printf '%s\n' "$holder" >"$file"; } 2>/dev/null
    done
    return 0
}

# Claims the board, and keeps it for as long as heartbeats come: each line is answered, and 20 to 24 s without one, or the
# end of the input, ends the lease.
keep() {
    trap '' PIPE USR1
    claim || return
    (
        missed=0
        trap 'missed=0' USR1
        while [ "$missed" -lt 6 ]; do
            BOARDRIG_JOB=$token-watch sleep 4
            missed=$((missed + 1))
        done
        ! is_live "$ours" || kill -TERM $$
    ) </dev/null >/dev/null 2>&1 &
    watchdog=$!
    trap finish HUP INT TERM
    echo "held $ours.held"
    while read -r _; do
        kill -USR1 "$watchdog"
        echo alive
    done
    finish
}
