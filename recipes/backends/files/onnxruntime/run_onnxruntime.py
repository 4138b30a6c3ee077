"""Times or runs an ONNX file with ONNX Runtime's Python package, on the CPU.

$NO_OVERFLOW asks for int8 kernels that give the same on every processor, for when this machine stands in for a board.
"""

from __future__ import annotations

import os
from argparse import Namespace

import harness
import onnxruntime
from interchange import Input, Network


def load(arguments: Namespace, *inputs: Input) -> Network:
    print(f"runtime: onnxruntime {onnxruntime.__version__}")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    if os.environ.get("NO_OVERFLOW"):
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(arguments.model, options, ["CPUExecutionProvider"])
    names = [one.name for one in inputs]
    outputs = [output.name for output in session.get_outputs()]
    if len(names) == 1:
        # Pairing names and tensors takes a microsecond, which a tiny model would show.
        return lambda tensor: session.run(outputs, {names[0]: tensor})
    return lambda *tensors: session.run(outputs, dict(zip(names, tensors)))  # noqa: B905 (Python 3.8)


if __name__ == "__main__":
    harness.main(load)
