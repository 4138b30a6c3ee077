#!/bin/sh
# Gives this board its own machine-id and SSH host keys. It runs at every boot and makes only what is missing.
[ "${1:-start}" = start ] || exit 0

if [ ! -s /etc/machine-id ]; then
    tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
fi
if command -v ssh-keygen >/dev/null && [ -d /etc/ssh ]; then
    ssh-keygen -A
fi
# Buildroot links /etc/dropbear into /var/run, and its own script then sees to the keys.
if command -v dropbearkey >/dev/null && [ ! -L /etc/dropbear ]; then
    mkdir -p /etc/dropbear
    for type in ed25519 ecdsa; do
        key=/etc/dropbear/dropbear_${type}_host_key
        if [ ! -s "$key" ]; then
            rm -f "$key"
            dropbearkey -t "$type" -f "$key" >/dev/null
        fi
    done
fi
# An emulated board is handed a key for root on the kernel's command line, in the form that systemd also reads.
key=$(sed -n 's/.*systemd\.set_credential_binary=ssh\.authorized_keys\.root:\([^ ]*\).*/\1/p' /proc/cmdline)
if [ -n "$key" ] && key=$(echo "$key" | base64 -d) && ! grep -qsF "$key" ~root/.ssh/authorized_keys; then
    (umask 077 && mkdir -p ~root/.ssh && echo "$key" >>~root/.ssh/authorized_keys)
fi
sync
