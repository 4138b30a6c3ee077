# shellcheck shell=sh
# Starts the script that has a root's dpkg install packages.

# A service starts when the board does, and not now.
policy=/usr/sbin/policy-rc.d
if [ ! -e $policy ] && [ ! -L $policy ]; then
    trap 'rm -f $policy' EXIT
    printf '#!/bin/sh\nexit 101\n' >$policy
    chmod 755 $policy
fi

# An edited configuration file stays, and a failure is the last thing in the log. The path keeps out BusyBox's own dpkg.
run_dpkg() {
    /usr/bin/dpkg --force-confdef --force-confold --abort-after=1 --force-unsafe-io --auto-deconfigure "$@"
}
