# shellcheck shell=sh
# In front of every script whose output has several parts. The caller sets $mark.
section() { printf '\n%s %s\n' "${mark:?}" "$*"; }
