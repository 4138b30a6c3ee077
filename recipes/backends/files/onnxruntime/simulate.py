"""Runs a converted model in the toolchain, so that this machine's processor does not matter."""

from argparse import Namespace
from collections import Counter
from pathlib import Path

import harness
import numpy as np
import onnx
import onnxruntime
from interchange import Input, Network
from onnx import numpy_helper
from run_onnxruntime import session_of


def with_shared_weights_unsigned(path: Path) -> Path:
    """ONNX Runtime makes weights unsigned for each layer that reads them, and fails the second time."""
    model = onnx.load(path, load_external_data=False)
    signed = [tensor for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.INT8]
    weights = {tensor.name for tensor in signed}
    unpacking = (node for node in model.graph.node if node.op_type == "DequantizeLinear" and node.input[0] in weights)
    weights |= {node.output[0] for node in unpacking}
    reads = Counter(name for node in model.graph.node for name in node.input)
    if all(reads[name] < 2 for name in weights):
        return path
    onnx.load_external_data_for_model(model, str(path.parent))
    # The zero points are among them, so the values stay the same.
    for tensor in signed:
        values = numpy_helper.to_array(tensor).astype(np.int16) + 128
        tensor.CopyFrom(numpy_helper.from_array(values.astype(np.uint8), tensor.name))
    del model.graph.value_info[:]
    onnx.save(model, "unsigned.onnx", save_as_external_data=True, location="unsigned.weights")
    return Path("unsigned.onnx")


def load(arguments: Namespace, *inputs: Input) -> Network:
    model = Path(arguments.model, "model.onnx")
    options = onnxruntime.SessionOptions()
    if Path(arguments.model, "alternative/7-bit.onnx").exists():
        # Slower kernels that cannot overflow, on the processors that need them.
        options.add_session_config_entry("session.x64quantprecision", "1")
        model = with_shared_weights_unsigned(model)
    return session_of(str(model), options, arguments.threads, inputs)


if __name__ == "__main__":
    harness.main(load)
