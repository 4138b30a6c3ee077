# shellcheck shell=sh
# The lease. It follows stop.sh, and is given: workdir, family, token, holder, missing (the tools that the board lacks),
# and these two, each of which may be empty:
#
# - server: the name of the server that boardrig came through, for a claim that any work folder's user sees;
# - first_choice: for a board that states no `workdir`, the folder that most boards get. Accounts may have got different
#   ones, so they claim in that folder too, and in a place that all of them can write.
#
# A claim is an empty file, PLACE.FAMILY.BOOT.PID.START.TOKEN, that counts for as long as that process lives. Whoever
# makes a claim and then sees no other one has the board, and says so in a second file, CLAIM.held. No clock is read, and
# nobody ever removes a live claim but its own.
# shellcheck disable=SC2154

boot=
{ read -r boot </proc/sys/kernel/random/boot_id; } 2>/dev/null
boot=${boot%%-*}

# The starts of the paths of further claims. They have no blanks.
by_server='' by_default=''
temporary=/tmp
[ ! -d /data/local/tmp ] || [ "$server" != adb ] || temporary=/data/local/tmp
[ -z "$server" ] || by_server=$temporary/.boardrig-lease-$server
if [ -n "$first_choice" ]; then
    [ ! -d /var/tmp ] || temporary=/var/tmp
    by_default=$temporary/.boardrig-lease
    [ "$workdir" = "$first_choice" ] || by_default="$by_default $first_choice/boardrig-lease"
fi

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

# Runs a function on each claim that could stand in our way. A project that has several boards behind one server
# tells them apart by their work folders, so its own claims by that server do not count.
each_rival() {
    for place in "$workdir/boardrig-lease" $by_server $by_default; do
        for claim in "$place".*; do
            case $claim in *.held | *".$token" | "$by_server.$family".*) continue ;; esac
            [ ! -e "$claim" ] || "$1" "$claim"
        done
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
    # A holder has several claims, and may be gone by the time that the next is looked at.
    ! is_live "$1" || kill -TERM "$its_pid" || ! is_live "$1"
}

# Prints who holds the board, if anyone does.
look() {
    rival='' dead=''
    each_rival note_rival
    echo "$rival"
}

withdraw() {
    # shellcheck disable=SC2086
    rm -f "$ours.held" "$ours" $further_held $further 2>/dev/null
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

# Prints `held`, `busy WHO`, `contested`, `unwritable WHY`, `noexec`, `lacks TOOL...` or `stuck WHY`.
claim() {
    [ -z "$missing" ] || { echo "lacks$missing" && return 1; }
    start_of $$
    name=$family.$boot.$$.$started.$token
    ours=$workdir/boardrig-lease.$name further='' further_held=''
    scratch=$workdir/boardrig-scratch
    why=$({ mkdir -p "$workdir" && true >"$ours"; } 2>&1) || refuse "unwritable ${why##*: }" || return
    [ -d "${first_choice:-/}" ] || mkdir "$first_choice" 2>/dev/null
    for place in $by_server $by_default; do
        { true >"$place.$name"; } 2>/dev/null || continue
        further="$further $place.$name" further_held="$further_held $place.$name.held"
    done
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
    for file in "$ours.held" $further_held; do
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
