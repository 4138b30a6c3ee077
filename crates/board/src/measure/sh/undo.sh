# shellcheck shell=sh
# Puts a board back as it was. Each part lies beside this file, and is removed once it has succeeded.
failed=0
for part in "$0".[0-9]; do
	[ -f "$part" ] || continue
	if sh "$part"; then rm -f "$part"; else failed=1; fi
done
exit "$failed"
