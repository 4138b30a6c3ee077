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
		if [ -e "$path" ] && [ ! -r "$path" ] || is_closed_link "$path"; then section denied-setting "$path"; fi
	done
}

# The same, but it fails if there is no such file.
show_present() {
	[ -e "$2" ] || is_closed_link "$2" || return 1
	show "$@"
}

# Whether a link leads to a place that this account cannot see.
is_closed_link() {
	[ -L "$1" ] && [ ! -e "$1" ] || return 1
	case $(LC_ALL=C cat "$1" 2>&1) in *'No such file'*) return 1 ;; esac
}

# any_closed enter|list FOLDER..., which succeeds if this account may not do that to one of the folders.
any_closed() {
	need=$1
	shift
	for folder; do
		is_closed_link "$folder" && return 0
		[ -d "$folder" ] || continue
		[ -d "$folder/." ] || return 0
		[ "$need" = enter ] || [ -r "$folder" ] || return 0
	done
	return 1
}

# show_closed KEY PATH, for a path of which this account cannot tell whether it exists.
show_closed() {
	section "$1" "$2"
	section unreadable "$2"
	section denied-setting "$2"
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
