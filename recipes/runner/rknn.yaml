kind: source
name: rknn-headers
description: Rockchip's header of librknnrt 2.3.2. It is proprietary.
url: https://raw.githubusercontent.com/airockchip/rknn-toolkit2/42aa1d426c0a9e0869b6374edba009f7208a1926/rknpu2/runtime/Linux/librknn_api/include/
files: [rknn_api.h]
---
kind: step
name: rknn-runner
extends: onnxruntime-runner
description: The native runner for Rockchip's librknnrt.
inputs: {runtime: ./files/runtimes/rknn.c, headers: rknn-headers}
