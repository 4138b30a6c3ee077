#!/bin/sh
# shellcheck disable=SC2154
# Applies what udhcpc was given, which it passes in variables.
case $1 in
    deconfig)
        ip address flush dev "$interface"
        ip link set "$interface" up
        ;;
    bound)
        ip address add "$ip/$mask" dev "$interface"
        [ -z "$router" ] || ip route add default via "${router%% *}"
        for server in $dns; do echo "nameserver $server"; done >/etc/resolv.conf
        ;;
esac
