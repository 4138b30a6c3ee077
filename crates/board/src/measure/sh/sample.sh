# shellcheck shell=sh
# One reading of every sensor. Files are read with built-ins and the result is written at once, because this runs
# beside the benchmark. With $careful set, each sensor is announced first, so that one that hangs can be named.
found=
nl='
'

begin() {
	found="$found$nl${mark:?} $1$nl"
	[ -z "${careful-}" ] || flush
}

flush() {
	# In mksh `printf` is a program.
	if [ -n "${KSH_VERSION-}" ]; then print -rn -- "$found"; else printf %s "$found"; fi
	found=
}

# from_file ID MOST_LINES PATH
from_file() {
	begin "$1"
	[ -f "$3" ] || return 0
	left=$2 line=
	while [ "$left" -gt 0 ] && { IFS= read -r line || [ -n "$line" ]; }; do
		found="$found$line$nl" line='' left=$((left - 1))
	done <"$3"
}

# from_files ID PATH...
from_files() {
	begin "$1"
	shift
	for path; do
		line=
		[ -f "$path" ] && read -r line <"$path"
		found="$found$line$nl"
	done
}

# from_command ID COMMAND
from_command() {
	begin "$1"
	line=$(LC_ALL=C sh -c "$2" 2>&1 </dev/null) && found="$found$line$nl"
}

sampled() {
	begin end
	flush
}

# pause SECONDS MICROSECONDS: a small BusyBox sleeps only whole seconds.
pause() { sleep "$1" || usleep "$2" || sleep 1; }
