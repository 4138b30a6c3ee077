kind: source
name: hb-dnn-headers
description: D-Robotics' headers of libdnn 1.23.10. They are proprietary.
url: https://raw.githubusercontent.com/D-Robotics/x5-hobot-dnn/ce8a483134c804b04ce1241e7ef8825ae96b58d5/debian/usr/include/dnn/
files: [hb_dnn.h, hb_sys.h]
---
kind: step
name: hb-dnn-runner
extends: onnxruntime-runner
description: The native runner for the RDK X5's libdnn.
inputs: {runtime: ./files/runtimes/hb_dnn.c, headers: hb-dnn-headers}
