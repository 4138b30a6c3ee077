kind: board-type
name: rk3588
description: A Rockchip RK3588 board with `rknn_benchmark` and rknn-toolkit-lite2. Its sensors are discovered.
arch: aarch64
backends: [rknn]
settings:
  /sys/devices/system/cpu/cpufreq/policy*/scaling_governor: performance
  /sys/class/devfreq/fdab0000.npu/governor: performance
probes:
  runtime: "grep -ao 'librknnrt version: [0-9.]*' /usr/lib/librknnrt.so"
  driver: cat /sys/kernel/debug/rknpu/version
