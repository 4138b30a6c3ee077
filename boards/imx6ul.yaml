kind: board-type
name: imx6ul
description: NXP i.MX6UL or i.MX6ULL, with one Cortex-A7 core and no NPU. Its sensors are discovered.
arch: armv7l
compatible: ["fsl,imx6ul", "fsl,imx6ull", "fsl,imx6ulz"]
backends: [ncnn-armhf]
settings:
  /sys/devices/system/cpu/cpufreq/policy0/scaling_governor:
    value: performance
    # Before Linux 4.4.
    fallback: /sys/devices/system/cpu/cpu0/cpufreq/scaling_governor
probes:
  soc: cat /sys/devices/soc0/soc_id /sys/devices/soc0/revision
