"""Runs a converted model in the toolchain, so that this machine's processor does not matter."""

from argparse import Namespace
from collections import Counter
from pathlib import Path

import harness
import onnx
import onnxruntime
from interchange import Input, Network
from run_onnxruntime import session_of


def with_own_weights(path: Path) -> Path:
    """A file in which no two layers share 8-bit weights. ONNX Runtime would make those unsigned twice, and fail."""
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.INT8}
    unpacking = {node.output[0]: node for node in graph.node if node.op_type == "DequantizeLinear"}
    unpacking = {name: node for name, node in unpacking.items() if node.input[0] in stored}
    reads = Counter(name for node in graph.node for name in node.input)
    if all(reads[name] < 2 for name in [*stored, *unpacking]):
        return path
    onnx.load_external_data_for_model(model, str(path.parent))
    nodes: list[onnx.NodeProto] = []

    def add_with_own_inputs(node: onnx.NodeProto, suffix: str) -> None:
        for place, name in enumerate(node.input):
            own = f"{name}_{suffix}_{place}"
            if name in unpacking:
                copy = onnx.NodeProto()
                copy.CopyFrom(unpacking[name])
                copy.name = copy.output[0] = node.input[place] = own
                add_with_own_inputs(copy, f"{suffix}_{place}")
            elif name in stored:
                graph.initializer.append(stored[name])
                graph.initializer[-1].name = node.input[place] = own
        nodes.append(node)

    for number, node in enumerate(graph.node):
        add_with_own_inputs(node, str(number))
    del graph.node[:]
    graph.node.extend(nodes)
    onnx.save(model, "unshared.onnx", save_as_external_data=True, location="unshared.weights")
    return Path("unshared.onnx")


def load(arguments: Namespace, *inputs: Input) -> Network:
    model = Path(arguments.model, "model.onnx")
    options = onnxruntime.SessionOptions()
    if Path(arguments.model, "alternative/7-bit.onnx").exists():
        # Slower kernels that cannot overflow, on the processors that need them.
        options.add_session_config_entry("session.x64quantprecision", "1")
        model = with_own_weights(model)
    return session_of(str(model), options, arguments.threads, inputs)


if __name__ == "__main__":
    harness.main(load)
