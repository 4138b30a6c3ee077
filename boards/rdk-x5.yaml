# It sets the CPU's and the BPU's governors to `performance`, reads the BPU's load and both clocks, and records whether
# CPU boost is on.
kind: board-type
name: rdk-x5
description: D-Robotics RDK X5, with eight Cortex-A55 cores and a BPU.
arch: aarch64
compatible: ["D-Robotics, x5", "Horizon, x5"]
backends: [hb-mapper]
devices: [/sys/devices/system/bpu/bpu0]
sensors:
  # Temperatures are discovered. hrut_somstatus reads the same files, and starts dozens of programs to do so.
  bpu-load: {file: /sys/devices/system/bpu/bpu0/ratio, unit: percent}
  bpu-clock: {file: /sys/class/devfreq/3a000000.bpu/cur_freq, unit: Hz}
  cpu-clock: {file: /sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq, unit: kHz}
settings:
  /sys/devices/system/cpu/cpufreq/policy0/scaling_governor: performance
  /sys/class/devfreq/3a000000.bpu/governor: performance
probes:
  # Other libraries announce their versions first.
  # No source says with what status it ends, so only a failure to start counts.
  runtime: >-
    { hrt_model_exec --version 2>&1 || case $? in 126 | 127) false ;; esac; } | grep -v -e BPU_PLAT -e '\[HBRT\]'
  system: cat /etc/version
  boost: cat /sys/devices/system/cpu/cpufreq/boost
