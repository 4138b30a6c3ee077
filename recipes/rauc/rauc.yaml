kind: toolchain
name: host-rauc
description: This machine's RAUC, and the mksquashfs that it runs.
host: {tools: [rauc, mksquashfs, python3]}
---
# Writes `update.raucb` with this machine's `rauc`, `mksquashfs` and `python3`. `slots` names a partition for each slot
# class, and the secret `RAUC_KEY` is the private key as PEM or a `pkcs11:` URI, which is never written to a file.
# Optional are the params `version` and `format`, and the inputs `intermediate` and `keyring`, which the signature must
# pass.
kind: step
name: rauc-bundle
description: >-
  A signed RAUC bundle of an image's partitions. Extend it with the inputs `image` and `certificate`, and the params
  `compatible` and `slots`.
toolchain: host-rauc
# Optional: `intermediate`, a certificate to include, and `keyring`, against which the signature is checked.
inputs: {script: ./files/bundle.py}
params:
  compatible: ""
  version: ""
  # Each slot class, and the partition that it gets.
  slots: {}
  format: verity
# The private key as PEM, or a `pkcs11:` URI.
secrets: [RAUC_KEY]
# The signature holds the time, and the format `verity` has a random salt.
reproducible: false
run: >-
  python3 {{ inputs.script }} --out {{ out }}/update.raucb
  --compatible={{ params.compatible }} --version={{ params.version }} --format={{ params.format }}
  {% for name in ["image", "certificate", "intermediate", "keyring"] if name in inputs %} --{{ name }} {{ inputs[name] }}{% endfor %}
  {% for class in params.slots %} --slot {{ class }} {{ params.slots[class] }}{% endfor %}
outputs: [update.raucb]
