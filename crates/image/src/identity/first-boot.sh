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
# The keys that the servers' configuration names.
if [ -f /etc/boardrig/host-keys ]; then
    while read -r server key; do
        [ ! -s "$key" ] || continue
        case ${key##*/} in
        *ecdsa*) type=ecdsa ;;
        *rsa*) type=rsa ;;
        *) type=ed25519 ;;
        esac
        mkdir -p "${key%/*}"
        rm -f "$key"
        if [ "$server" = openssh ]; then
            ssh-keygen -q -t $type -N '' -f "$key" </dev/null
        else
            dropbearkey -t $type -f "$key" >/dev/null
        fi
    done </etc/boardrig/host-keys
fi
if command -v make-ssl-cert >/dev/null && [ ! -s /etc/ssl/private/ssl-cert-snakeoil.key ]; then
    make-ssl-cert generate-default-snakeoil --force-overwrite
fi
if command -v iscsi-iname >/dev/null && [ -d /etc/iscsi ] && [ ! -s /etc/iscsi/initiatorname.iscsi ]; then
    echo "InitiatorName=$(iscsi-iname)" >/etc/iscsi/initiatorname.iscsi
fi
if command -v nvme >/dev/null && [ -d /etc/nvme ]; then
    [ -s /etc/nvme/hostnqn ] || nvme gen-hostnqn >/etc/nvme/hostnqn
    [ -s /etc/nvme/hostid ] || cat /proc/sys/kernel/random/uuid >/etc/nvme/hostid
fi
# An emulated board is handed a key for root on the kernel's command line, in the form that systemd also reads.
key=$(sed -n 's/.*systemd\.set_credential_binary=ssh\.authorized_keys\.root:\([^ ]*\).*/\1/p' /proc/cmdline)
if [ -n "$key" ] && key=$(echo "$key" | base64 -d) && ! grep -qsF "$key" ~root/.ssh/authorized_keys; then
    (umask 077 && mkdir -p ~root/.ssh && echo "$key" >>~root/.ssh/authorized_keys)
fi
sync
