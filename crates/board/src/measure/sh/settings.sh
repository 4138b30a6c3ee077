# shellcheck shell=sh
# Reads and writes the files that a board type lists under `settings`.

# show KEY PATH...
show() {
	key=$1
	shift
	for path; do
		section "$key" "$path"
		cat "$path" 2>/dev/null || section unreadable "$path"
		[ -w "$path" ] || section read-only "$path"
	done
}

# The same, but it fails if there is no such file.
show_present() {
	[ -e "$2" ] || return 1
	show "$@"
}

# The kernel resets a governor's tunables when the governor is switched.
show_tunables() {
	for path; do
		case $path in *governor) ;; *) continue ;; esac
		governor=$(cat "$path" 2>/dev/null)
		[ -n "$governor" ] || continue
		for tunable in "${path%/*}/$governor"/* "${path%/*}/../$governor"/*; do
			[ -f "$tunable" ] || continue
			value=$(cat "$tunable" 2>/dev/null) || continue
			section tunable "$tunable"
			printf '%s\n' "$value"
		done
	done
}

# holds PATH VALUE, where the file may list its choices as `a [b] c`.
holds() {
	now=$(cat "$1" 2>/dev/null) || return 1
	case $now in *\[*\]*) now=${now#*\[} now=${now%%\]*} ;; esac
	[ "$now" = "$(printf %s "$2")" ]
}

put() { [ ! -e "$1" ] || holds "$1" "$2" || printf %s "$2" >"$1"; }

must_hold() { [ ! -e "$1" ] || holds "$1" "$2" || { echo "cannot set $1 back to $2" >&2 && exit 1; }; }
