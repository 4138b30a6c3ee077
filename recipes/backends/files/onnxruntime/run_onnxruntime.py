"""Times or runs a model with ONNX Runtime on the CPU.

$PRECISION is the cell's. $SIMULATED says that this machine stands in for a board, so that its processor must not matter.
"""

from __future__ import annotations

import os
import platform
from argparse import Namespace
from pathlib import Path

import harness
import onnxruntime
from interchange import Input, Network

MODEL = "model.onnx"
SEVEN_BIT_MODEL = "alternative/7-bit.onnx"
X86 = {"x86_64", "amd64", "i386", "i686"}
VNNI_FLAGS = {"avx_vnni", "avx512_vnni"}


def processor_flags() -> set[str]:
    """Every word of /proc/cpuinfo. Without that file, the processor counts as having no extension."""
    cpuinfo = Path("/proc/cpuinfo")
    return set(cpuinfo.read_text(errors="replace").split()) if cpuinfo.exists() else set()


def overflows_on_8_bits(machine: str, flags: set[str]) -> bool:
    """Without VNNI, x86 adds pairs of products in 16 bits, which 255 x 127 x 2 does not fit."""
    return machine.lower() in X86 and flags.isdisjoint(VNNI_FLAGS)


# Read before `load`, which is timed.
FLAGS = processor_flags()


def load(arguments: Namespace, *inputs: Input) -> Network:
    print(f"runtime: onnxruntime {onnxruntime.__version__}")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    model = Path(arguments.model, MODEL)
    if Path(arguments.model, SEVEN_BIT_MODEL).exists():
        if os.environ.get("SIMULATED"):
            # Slower kernels that cannot overflow, on the processors that need them.
            options.add_session_config_entry("session.x64quantprecision", "1")
            print("arithmetic: 8-bit weights")
        elif overflows_on_8_bits(platform.machine(), FLAGS):
            model = Path(arguments.model, SEVEN_BIT_MODEL)
            print("arithmetic: 7-bit weights, since x86 without VNNI overflows on 8")
        else:
            print("arithmetic: 8-bit weights")
    elif os.environ.get("PRECISION") == "fp16":
        if "asimdhp" in FLAGS:
            print("arithmetic: fp16 in the operators that have a kernel for it, and fp32 in the others")
        else:
            print("arithmetic: fp32 in convolutions and dense layers, on weights that are stored as fp16")
    session = onnxruntime.InferenceSession(str(model), options, ["CPUExecutionProvider"])
    names = [one.name for one in inputs]
    outputs = [output.name for output in session.get_outputs()]
    if len(names) == 1:
        # Pairing names and tensors takes a microsecond, which a tiny model would show.
        return lambda tensor: session.run(outputs, {names[0]: tensor})
    return lambda *tensors: session.run(outputs, dict(zip(names, tensors)))  # noqa: B905 (Python 3.8)


if __name__ == "__main__":
    harness.main(load)
