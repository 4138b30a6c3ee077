# It sets the `performance` governor, and watches the firmware's throttling and under-voltage bits. `send_libc` is off.
kind: board-type
name: raspberry-pi-5
description: Raspberry Pi 5 on its CPU. Only ncnn must be installed there, for its `python3`.
arch: aarch64
compatible: ["brcm,bcm2712"]
backends: [onnxruntime, ncnn, tflite]
params: {ncnn_python: python3, openvino_python: python3, send_libc: false}
sensors:
  cpu: {file: /sys/class/thermal/thermal_zone0/temp, unit: millicelsius}
  cpu-clock: {file: /sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq, unit: kHz}
  firmware: {run: vcgencmd get_throttled, parse: vcgencmd}
  # The firmware throttles from 80 °C. This tells an account that may not run vcgencmd, which needs the group `video`.
  heat-limit:
    file: /sys/class/thermal/thermal_zone0/temp
    parse: {metrics: {throttled_now: {regex: '^(\d+)$', value: x >= 80000, take: any}}}
  # The sum of the rails behind the power chip. USB devices and HATs are fed before it.
  pmic:
    run: >-
      vcgencmd pmic_read_adc | awk -F= '{ split($1, word, " "); rail = substr(word[1], 1, length(word[1]) - 2) }
      / current\(/ { amps[rail] = $2 } / volt\(/ { volts[rail] = $2 }
      END { for (rail in amps) watts += amps[rail] * volts[rail]; print watts }'
    unit: W
settings:
  /sys/devices/system/cpu/cpufreq/policy0/scaling_governor: performance
probes:
  firmware: vcgencmd version
---
kind: board-type
name: m4c-hat
extends: raspberry-pi-5
description: Sipeed M4C-Hat (Axera AX650N), as a PCIe card of a Raspberry Pi 5.
backends: [pulsar2]
devices: [/dev/axcl_host]
sensors:
  # The Pi's thermal zone says nothing of the card. Only a login shell has these tools on its PATH.
  card: {run: /usr/bin/axcl/axcl-smi, parse: axcl-smi}
  # It would leave out the card.
  pmic: null
probes:
  driver: /usr/bin/axcl/axcl-smi | grep -o 'Driver *V[0-9.]*'
  card: /usr/bin/axcl/axcl-smi | grep -o 'AX[0-9][0-9A-Z]* *V[0-9.]*'
---
kind: board-type
name: hailo-8
extends: raspberry-pi-5
description: A Hailo-8 or Hailo-8L on a Raspberry Pi 5.
backends: [hailo]
devices: [/dev/hailo0]
sensors:
  # It would leave out the Hailo.
  pmic: null
probes:
  runtime: hailortcli --version
  driver: cat /sys/module/hailo_pci/version
