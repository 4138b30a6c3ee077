# The board `local`, this machine, is built in. `boardrig boards probe USER@HOST` prints a recipe for another one:
#
# kind: board
# name: sbc-01
# ssh: {host: sbc-01.lab, user: root, key: {file: ~/.ssh/id_ed25519}}
#
# `boardrig run --board sbc-01` then measures there.
