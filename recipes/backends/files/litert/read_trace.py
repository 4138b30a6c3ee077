"""read_trace.py TRACE CONVERTED OUT: writes the times of LiteRT's kernels under the names of the user's own file."""

import re
import sys
from pathlib import Path
from typing import Any

import events
import graph
from ai_edge_litert.tools import flatbuffer_utils
from layers import CPU, Network, Node, Operator

PRECISIONS = {graph.TYPES.FLOAT32: "fp32", graph.TYPES.FLOAT16: "fp16", graph.TYPES.INT16: "int16"}
PRECISIONS |= dict.fromkeys([graph.TYPES.INT8, graph.TYPES.UINT8], "int8")
# onnx2tf names a tensor whose channels it has moved after the node that reads it.
INPUT_OF = re.compile(r"(.+)_input_n[dhw]+c")
# It adds such operators around others, and names them after those.
ALSO_ADDED = {"TRANSPOSE": "Transpose", "PAD": "Pad", "PADV2": "Pad"}
COARSE = "LiteRT counts whole microseconds, and rounds each layer's time down"
NO_PROFILER = "this model runs in LiteRT's Python package, which times no layers"


def node_of(tensor: str, network: Network) -> Node | None:
    # onnx2tf also replaces colons, which models from TensorFlow have.
    if any(":" in name for name in network.producers):
        tensor = tensor.replace("__", ":")
    if (reader := INPUT_OF.fullmatch(tensor)) and (node := network.named(reader[1])):
        return network.producers.get(node.inputs[0])
    return network.named(tensor)


def described(operator: Any, kind: str, tensors: list[Any], weights: list[Any], network: Network) -> Operator:
    output = tensors[operator.outputs[0]]
    name = output.name.decode()
    node = node_of(name, network)
    is_added = kind in ("QUANTIZE", "DEQUANTIZE")
    if network.nodes and (node is None or is_added or node.op != ALSO_ADDED.get(kind, node.op)):
        # The tensor may have a node's name.
        name, is_added = f"{kind.lower()} to {name}", True
    precision = "int8" if any(one.type in graph.NARROW_TYPES for one in weights) else PRECISIONS.get(output.type)
    return Operator(name, kind, [node.name] if node else [], is_added=is_added, device=CPU, precision=precision)


def main() -> None:
    trace, converted, out = sys.argv[1:]
    network = Network()
    kernels = events.read(Path(trace, "events.tsv"))
    model = flatbuffer_utils.read_model(Path(converted, "model.tflite"))
    main_graph = model.subgraphs[0]
    in_file = main_graph.operators or []
    kinds = [flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex) for operator in in_file]
    weights = graph.weights_by_layer(model, main_graph)
    events.find_operators(kernels, in_file, kinds)
    operators: list[Operator] = []
    for place, kernel in enumerate(kernels):
        if (index := kernel.operator) is not None:
            its_weights = weights.get(index, [])
            operators.append(described(in_file[index], kinds[index], main_graph.tensors, its_weights, network))
        # XNNPACK runs the activation of some operators as a kernel of its own.
        elif kernel.kind != "Clamp" or not operators:
            operators.append(Operator(f"XNNPACK's kernel {place}", kernel.kind, is_added=True, device=CPU))
        operators[-1].ms = (operators[-1].ms or 0) + kernel.ms
    network.write(out, operators, notes=[COARSE if kernels else NO_PROFILER])


if __name__ == "__main__":
    main()
