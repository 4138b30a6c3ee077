"""Times or runs a model with ONNX Runtime on the CPU."""

from __future__ import annotations

from argparse import Namespace

import harness
import onnxruntime
from interchange import Input, Network


def load(arguments: Namespace, *inputs: Input) -> Network:
    print(f"runtime: onnxruntime {onnxruntime.__version__}")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    session = onnxruntime.InferenceSession(f"{arguments.model}/model.onnx", options, ["CPUExecutionProvider"])
    names = [one.name for one in inputs]
    outputs = [output.name for output in session.get_outputs()]
    return lambda *tensors: session.run(outputs, dict(zip(names, tensors)))  # noqa: B905 (Python 3.8)


if __name__ == "__main__":
    harness.main(load)
