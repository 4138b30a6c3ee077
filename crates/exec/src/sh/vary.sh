# shellcheck shell=dash disable=SC2016
# Gives a script another date and host name, for `verify`. Each line is one whole statement, since they are joined.

# _boardrig_shim NAME BODY: puts a script in front of that program. BusyBox's shell may look at its own applets before
# PATH, so there is a function too.
_boardrig_shim() {
    command -v "$1" >/dev/null || return 0
    printf '#!/bin/sh\nPATH=$BOARDRIG_REAL_PATH\n%s\n' "$2" >"$BOARDRIG_SHIMS/$1" && chmod 755 "$BOARDRIG_SHIMS/$1" || return 0
    eval "$1() { \"\$BOARDRIG_SHIMS/$1\" \"\$@\"; }"
}

# _boardrig_vary_date FOLDER DAYS
_boardrig_vary_date() {
    local library
    for library in /usr/lib/*/faketime/libfaketime.so.1 /usr/lib*/faketime/libfaketime.so.1 /usr/local/lib/faketime/libfaketime.so.1; do
        [ -f "$library" ] || continue
        export LD_PRELOAD="$library${LD_PRELOAD:+:$LD_PRELOAD}" FAKETIME="+$2d" FAKETIME_DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1 FAKE_UTIME=0
        break
    done
    mkdir -p "$1" 2>/dev/null || return 0
    export BOARDRIG_SHIMS="$1" BOARDRIG_REAL_PATH="$PATH"
    # libfaketime does not reach a static `date`, and a shift on top of its own does no harm.
    _boardrig_shim date 'for word; do case $word in -[dfrs]* | -u[dfrs]* | --date* | --file* | --ref* | --set*) exec date "$@" ;; esac; done; exec date -d "@$(($(date +%s) + '"$2"' * 86400))" "$@"'
    PATH=$1:$PATH
}

# _boardrig_vary_host NAME: follows `_boardrig_vary_date`, which makes the folder.
_boardrig_vary_host() {
    [ -n "${BOARDRIG_SHIMS-}" ] || return 0
    _boardrig_shim hostname "echo $1"
    [ "$(uname -n 2>/dev/null)" = "$1" ] || _boardrig_shim uname 'case $* in *-*n*) ;; *-a*) ;; *) exec uname "$@" ;; esac; uname "$@" | sed -E "s/(^| )$(uname -n)( |\$)/\\1'"$1"'\\2/"'
    [ -z "${HOSTNAME-}" ] || HOSTNAME=$1
}
