# Its `params` say where things are on the board: `bitstream` (`/home/xilinx/tensil_pynqz1.bit`, with its `.hwh` beside
# it), `driver` (`/home/xilinx`, the folder that holds Tensil's `tcu_pynq`) and `python`
# (`/usr/local/share/pynq-venv/bin/python3`). It reads the XADC's temperature, and records the bitstream's digest.
kind: board-type
name: pynq-z1
description: Digilent PYNQ-Z1 under PYNQ Linux, with Tensil's bitstream and driver. Loading a bitstream needs root.
arch: armv7l
compatible: ["xlnx,zynq-7000"]
# Any Zynq-7000 has that entry, and only PYNQ Linux this one.
devices: [/proc/device-tree/chosen/pynq_board]
backends: [tensil]
fixed_clocks: true
params:
  python: /usr/local/share/pynq-venv/bin/python3
  # Its .hwh must lie beside it.
  bitstream: /home/xilinx/tensil_pynqz1.bit
  driver: /home/xilinx
sensors:
  xadc:
    run: >-
      cd /sys/bus/iio/devices/iio:device0 && cat in_temp0_raw in_temp0_offset in_temp0_scale |
      awk '{ value[NR] = $1 } END { print (value[1] + value[2]) * value[3] }'
    unit: millicelsius
probes:
  pynq: /usr/local/share/pynq-venv/bin/python3 -c 'import importlib.metadata as m; print(m.version("pynq"))'
  bitstream: sha256sum /home/xilinx/tensil_pynqz1.bit
