"""adapt.py MODEL ARCHITECTURE NET OUT: rewrites a model for Tensil's compiler, as NET.

OUT gets `layout.json` and `places.npz`, which say how the input and the outputs lie in the accelerator's memory.
`outputs.txt` in the working folder gets the outputs' names, as `tensil compile` takes them.
"""

from __future__ import annotations

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from operators import OPERATORS, Node, each_value
from program import Program, Unsupported, Value

REARRANGING = {"Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
PASSING = {"Dropout", "Identity"}
# These give their inputs' addresses in another order, and the compiler lists an output's addresses in rising order.
BLENDING = {"Concat", "Pad"}


class Adapter:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.graph = model.graph
        self.opsets = {entry.domain.removeprefix("ai.onnx"): entry.version for entry in model.opset_import}
        self.program = Program()
        # By the user's names: a Value, or an array for what does not depend on the input.
        self.known: dict[str, Any] = {tensor.name: numpy_helper.to_array(tensor) for tensor in self.graph.initializer}
        # The input's axes, in the order in which they lie in memory.
        self.input_axes: list[int] = []
        self.input = self.add_input()
        # For an output that ends in a Softmax, the axes that it sums over.
        self.softmax: dict[str, list[int]] = {}

    def add_input(self) -> Value:
        (given,) = (given for given in self.graph.input if given.name not in self.known)
        shape = tuple(size.dim_value for size in given.type.tensor_type.shape.dim)
        readers = [node for node in self.graph.node if given.name in node.input]
        if len(shape) != 4:
            stored: tuple[int, ...] = (1, int(np.prod(shape)))
            self.input_axes = list(range(len(shape)))
        elif any(attributes_of(node).get("perm") == [0, 3, 1, 2] for node in readers):
            stored = (1, shape[3], shape[1], shape[2])
            self.input_axes = [0, 1, 2, 3]
        else:
            stored = shape
            self.input_axes = [0, 2, 3, 1]
        in_memory = np.arange(np.prod(shape)).reshape([shape[axis] for axis in self.input_axes])
        value = self.known[given.name] = Value("input", stored, in_memory.transpose(np.argsort(self.input_axes)))
        return value

    def add_node(self, proto: onnx.NodeProto) -> None:
        node = Node(proto.op_type, [self.known[name] if name else None for name in proto.input], attributes_of(proto))
        if any(name in self.softmax for name in proto.input) and node.operator != "Identity":
            raise Unsupported("it follows a Softmax, which Tensil compiles to a copy")
        if not any(isinstance(given, Value) for given in node.inputs):
            self.known.update(zip(proto.output, self.evaluate(proto, node.inputs), strict=True))
            return
        result: Any
        if node.operator in OPERATORS:
            result = OPERATORS[node.operator](self.program, node)
        elif node.operator == "Shape":
            (result,) = self.evaluate(proto, [node.value().places])
        elif node.operator in REARRANGING:
            constants = [node.constant(index) for index in range(1, len(node.inputs))]
            (places,) = self.evaluate(proto, [node.value().places, *constants])
            result = replace(node.value(), places=places)
        elif node.operator in PASSING:
            result = node.value()
            if proto.input[0] in self.softmax:
                self.softmax[proto.output[0]] = self.softmax[proto.input[0]]
        elif node.operator == "Softmax":
            result = node.value()
            self.softmax[proto.output[0]] = self.softmax_axes(node)
            print(f"left to the CPU: {proto.name or proto.output[0]}")
        else:
            raise Unsupported("Tensil does not have this operator")
        read = {name for other in self.graph.node for name in other.input} | {end.name for end in self.graph.output}
        if read.intersection(filter(None, proto.output[1:])):
            raise Unsupported("Tensil gives only its first output")
        self.known[proto.output[0]] = result

    def softmax_axes(self, node: Node) -> list[int]:
        rank = node.value().places.ndim
        if self.opsets[""] >= 13:
            return [node.attributes.get("axis", -1) % rank]
        return list(range(node.attributes.get("axis", 1) % rank, rank))

    def evaluate(self, proto: onnx.NodeProto, inputs: list[Any]) -> list[Any]:
        feeds = {name: given for name, given in zip(proto.input, inputs, strict=True) if name}
        starts = [helper.make_empty_tensor_value_info(name) for name in feeds]
        ends = [helper.make_empty_tensor_value_info(name) for name in proto.output]
        evaluator = ReferenceEvaluator(helper.make_graph([proto], "node", starts, ends), opsets=self.opsets)
        return [np.asarray(result) for result in evaluator.run(None, feeds)]

    def output(self, name: str) -> Value:
        value = self.known[name]
        if not isinstance(value, Value):
            sys.exit(f"error: Tensil cannot give the output {name}, which is a constant")
        if any(node.name == value.name and node.op_type not in BLENDING for node in self.program.nodes):
            return value
        return each_value(self.program, "Add", value, value.fitted(np.array(0.0)))


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def needed_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    wanted = {output.name for output in graph.output}
    needed = []
    for node in reversed(graph.node):
        if wanted.intersection(filter(None, node.output)):
            needed.append(node)
            wanted.update(node.input)
    return needed[::-1]


def main() -> None:
    model, architecture, net, out = sys.argv[1:]
    data_type = json.loads(Path(architecture).read_bytes()).get("data_type")
    if data_type != "FP16BP8":
        sys.exit(f"error: the architecture's `data_type` is {data_type}, and Tensil's PYNQ driver has only FP16BP8")
    adapter = Adapter(onnx.load(model))
    for node in needed_nodes(adapter.graph):
        try:
            adapter.add_node(node)
        except Unsupported as reason:
            sys.exit(f"error: Tensil cannot compute the {node.op_type} node {node.name or node.output[0]}: {reason}")
    names = [output.name for output in adapter.graph.output]
    results = [adapter.output(name) for name in names]
    onnx.save(adapter.program.model(adapter.input, results), net)
    Path("outputs.txt").write_text(",".join(dict.fromkeys(result.name for result in results)))
    outputs = [
        {"name": result.name, "channels": result.stored[1], "softmax": adapter.softmax.get(name)}
        for name, result in zip(names, results, strict=True)
    ]
    layout = {"input": {"channels": adapter.input.stored[1], "axes": adapter.input_axes}, "outputs": outputs}
    Path(out, "layout.json").write_text(json.dumps(layout))
    np.savez_compressed(Path(out, "places.npz"), *(result.places.astype(np.int32) for result in results))


if __name__ == "__main__":
    main()
