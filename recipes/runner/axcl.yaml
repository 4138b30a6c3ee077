kind: source
name: axcl-headers
description: Axera's `axcl.h` of AXCL 3.10.2, and all that it includes. They are proprietary.
url: https://raw.githubusercontent.com/AXERA-TECH/axcl-runtime/6696a5ff416de846e4fce2257dcaf9d9dfc1db87/out/axcl_linux_arm64/include/
files:
  [ax_base_type.h, ax_codec_comm.h, ax_dmadim_api.h, ax_dsp_api.h, ax_engine_type.h, ax_global_type.h, ax_ive_type.h,
   ax_ivps_api.h, ax_ivps_type.h, ax_pool_type.h, ax_sys_api.h, ax_vdec_type.h, ax_venc_comm.h, ax_venc_exif.h,
   ax_venc_rc.h, axcl.h, axcl_base.h, axcl_dmadim.h, axcl_dmadim_type.h, axcl_dsp.h, axcl_dsp_type.h, axcl_ive.h,
   axcl_ive_type.h, axcl_ivps.h, axcl_ivps_type.h, axcl_native.h, axcl_npu.h, axcl_npu_type.h, axcl_rt.h,
   axcl_rt_context.h, axcl_rt_control.h, axcl_rt_device.h, axcl_rt_engine.h, axcl_rt_engine_type.h, axcl_rt_event.h,
   axcl_rt_memory.h, axcl_rt_stream.h, axcl_rt_type.h, axcl_rt_usrwork.h, axcl_rt_usrwork_type.h, axcl_sys.h,
   axcl_sys_type.h, axcl_vdec.h, axcl_vdec_type.h, axcl_venc.h, axcl_venc_type.h]
---
kind: step
name: axcl-runner
extends: onnxruntime-runner
description: The native runner for Axera's AXCL.
inputs: {runtime: ./files/runtimes/axcl.c, headers: axcl-headers}
