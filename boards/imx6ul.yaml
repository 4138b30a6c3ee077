kind: board-type
name: imx6ul
description: NXP i.MX6UL or i.MX6ULL, with one Cortex-A7 core and no NPU. Its sensors are discovered.
arch: armv7l
backends: [ncnn-armhf]
settings:
  /sys/devices/system/cpu/cpufreq/policy0/scaling_governor: performance
probes:
  soc: cat /sys/devices/soc0/soc_id /sys/devices/soc0/revision
