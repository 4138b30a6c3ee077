# It reads the thermal zone as a raw register, as the kernels of both SDKs give it. If yours gives millidegrees, replace
# the sensor `soc`.
kind: board-type
name: k230
description: Kendryte K230 with a Linux-only image that has Python, NumPy and `nncaseruntime`.
arch: riscv64
compatible: ["canaan,kendryte-k230", "kendryte,k230"]
backends: [nncase]
fixed_clocks: true
sensors:
  # The file holds a register's value, not millidegrees. The zone has no trip points, so the kernel never throttles.
  soc: {file: /sys/class/thermal/thermal_zone0/temp, parse: k230-thermal}
probes:
  # The version of nncase in the image's Python module, or `none`. Recent SDKs put the module into a distribution
  # whose own version says nothing of it.
  runtime: |
    type python3 >/dev/null 2>&1 || { echo none; exit 0; }
    python3 -B -c '
    from importlib.metadata import distributions
    try:
        from nncaseruntime._nncaseruntime_k230 import __version__ as version
    except ImportError:
        wheels = [each for each in distributions() if str(each.metadata["Name"]).startswith("nncaseruntime")]
        version = wheels[0].version if wheels else "none"
    print(version)'
