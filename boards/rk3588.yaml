# It sets the governors of the CPUs, the NPU and the memory to `performance`, and turns off the CPUs' deep idle state,
# as far as the kernel has them.
kind: board-type
name: rk3588
description: A Rockchip RK3588 board with `librknnrt.so`. Its sensors are discovered.
arch: aarch64
compatible: ["rockchip,rk3588", "rockchip,rk3588s"]
backends: [rknn]
settings:
  /sys/devices/system/cpu/cpufreq/policy*/scaling_governor: performance
  # What Rockchip's scaling_frequency.sh fixes. Kernels differ in which of these they have.
  /sys/class/devfreq/fdab0000.npu/governor:
    value: performance
    fallback: /sys/class/devfreq/devfreq0/governor
    optional: true
  /sys/class/devfreq/dmc/governor: {value: performance, optional: true}
  /sys/devices/system/cpu/cpu*/cpuidle/state1/disable: {value: 1, optional: true}
probes:
  runtime: "grep -ao 'librknnrt version: [0-9.]*' /usr/lib/librknnrt.so"
  # As in /sys/kernel/debug/rknpu/version, which only root may read.
  driver: "sed 's/^/RKNPU driver: v/' /sys/module/rknpu/version"
