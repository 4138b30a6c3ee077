"""OpenVINO without its telemetry and without its 16-bit arithmetic. Every script here imports it through this module."""

from __future__ import annotations

import importlib
import sys
from typing import Any

# A board's own Python may have this package, and `import openvino` then reports to Intel. OpenVINO and NNCF both do
# without it when its import fails, which this entry makes it do.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
# The converter for PyTorch and TensorFlow models is optional too, and takes a third of the time of `import openvino`.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
openvino = importlib.import_module("openvino")


def compiled_for_cpu(model: Any, threads: int, is_counted: bool = False) -> Any:
    settings = {
        # The default is bfloat16 or float16 on a processor that has them.
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        # The benchmark chooses the CPUs.
        "ENABLE_CPU_PINNING": False,
        "PERF_COUNT": is_counted,
    }
    return openvino.Core().compile_model(model, "CPU", settings)


def port_of(model: Any, name: str) -> Any:
    """The input of this name, or None if OpenVINO dropped it because nothing reads it."""
    return next((port for port in model.inputs if name in port.get_names()), None)
