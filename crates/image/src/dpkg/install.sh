# shellcheck shell=sh
# Starts the script that has a root's dpkg install packages.

# A service starts when the board does, and not now.
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ] && [ ! -L $policy ]; then
    trap 'rm -f $policy' EXIT
    printf '#!/bin/sh\nexit 101\n' >$policy
    chmod 755 $policy
fi

# A configuration file that was edited stays.
run_dpkg() {
    dpkg --force-confdef --force-confold --force-unsafe-io --auto-deconfigure "$@"
}
