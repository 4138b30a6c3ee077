# It reads temperature and power from `tegrastats`, and records the `nvpmodel` power mode without setting it.
kind: board-type
name: jetson-orin
description: NVIDIA Jetson Orin with JetPack 5 or 6.
arch: aarch64
compatible: ["nvidia,tegra234"]
backends: [tensorrt]
# Every nvpmodel mode but MAXN caps some clocks. The `power-mode` probe records which mode it is.
capped_clocks: true
# These read nothing, or -256 °C, while their part has no power. tegrastats gives them whenever it has.
ignored_sensors: [cv0-thermal, cv1-thermal, cv2-thermal, gpu-thermal, CV0-therm, CV1-therm, CV2-therm, GPU-therm]
sensors:
  module: {run: tegrastats --interval 100 | head -n 1, parse: tegrastats}
probes:
  tensorrt: dpkg-query -W -f '${Version}' libnvinfer-bin
  system: head -n 1 /etc/nv_tegra_release
  power-mode: nvpmodel -q
  # jetson_clocks raises these to the power mode's limits.
  lowest-clocks: cat /sys/devices/system/cpu/cpufreq/policy0/scaling_min_freq /sys/class/devfreq/17000000.*/min_freq
