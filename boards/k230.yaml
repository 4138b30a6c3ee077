kind: board-type
name: k230
description: Kendryte K230 with a Linux-only image that has Python, NumPy and `nncaseruntime`.
arch: riscv64
backends: [nncase]
sensors:
  # The file holds a register's value, not millidegrees.
  soc: {file: /sys/class/thermal/thermal_zone0/temp, parse: k230-thermal}
probes:
  runtime: >-
    python3 -c 'from importlib.metadata import distributions;
    print(*(package.version for package in distributions() if package.name.startswith("nncaseruntime")))'
