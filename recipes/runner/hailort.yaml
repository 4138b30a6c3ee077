kind: source
name: hailort-headers
description: Hailo's C headers of HailoRT 4.23.0, under the MIT licence.
url: https://raw.githubusercontent.com/hailo-ai/hailort/08f088d3b443c7846af067269ce998c6d5d91449/hailort/libhailort/include/hailo/
files: [hailort.h, platform.h]
---
kind: step
name: hailort-runner
extends: onnxruntime-runner
description: The native runner for HailoRT 4.
inputs: {runtime: ./files/runtimes/hailo.c, headers: hailort-headers}
