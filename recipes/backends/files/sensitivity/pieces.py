"""An ONNX model cut into pieces, so that one tensor or one layer's weights can be changed and only the rest run again."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
from interchange import Array
from onnx import NodeProto, helper, numpy_helper

# Values by their tensors' names. A few are lists of arrays.
Values = dict[str, Any]
# The first IR version in which a weight need not also be an input.
IR_WITH_CONSTANT_WEIGHTS = 4
NEVER_CONSTANT = ("Random", "Bernoulli", "Multinomial", "Sequence", "Optional", "If", "Loop", "Scan")


def read_by(node: NodeProto) -> Iterator[str]:
    """A node's inputs, and all that the bodies of its loops and branches name."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from read_by(inner)
        yield from (output.name for output in attribute.g.output)


def typed(name: str, value: Any) -> onnx.ValueInfoProto:
    if isinstance(value, list):
        element = helper.np_dtype_to_tensor_dtype(value[0].dtype) if value else onnx.TensorProto.FLOAT
        return helper.make_tensor_sequence_value_info(name, element, None)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), [None] * value.ndim)


class Piece:
    """Consecutive nodes, with a session of their own."""

    def __init__(
        self,
        model: onnx.ModelProto,
        nodes: list[NodeProto],
        outputs: list[str],
        constants: Mapping[str, Array],
        example: Values,
    ) -> None:
        self.nodes = nodes
        self.outputs = outputs
        made = {name for node in nodes for name in node.output}
        read = [name for name in dict.fromkeys(name for node in nodes for name in read_by(node)) if name not in made]
        self.inputs = [name for name in read if name in example]
        graph = helper.make_graph(
            nodes,
            "piece",
            [typed(name, example[name]) for name in self.inputs],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(constants[name], name) for name in read if name in constants],
        )
        version = max(model.ir_version, IR_WITH_CONSTANT_WEIGHTS)
        piece = helper.make_model(graph, opset_imports=model.opset_import, functions=model.functions, ir_version=version)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        # Hundreds of sessions would each keep their largest tensors.
        options.enable_cpu_mem_arena = False
        self.session = onnxruntime.InferenceSession(piece.SerializeToString(), options, ["CPUExecutionProvider"])

    def run(self, values: Values) -> Values:
        results = self.session.run(self.outputs, {name: values[name] for name in self.inputs})
        return dict(zip(self.outputs, results, strict=True))


class Pieces:
    """The model, with a cut behind each tensor of `cuts`. `example` is one run's inputs."""

    def __init__(self, model: onnx.ModelProto, cuts: Collection[str], example: Values) -> None:
        self.model = model
        self.outputs = [output.name for output in model.graph.output]
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        del model.graph.initializer[:]
        nodes = self._fold_constants(list(model.graph.node))
        last_read = {name: position for position, node in enumerate(nodes) for name in read_by(node)}
        self.example = dict(example)
        self.pieces: list[Piece] = []
        start = 0
        for end, node in enumerate(nodes, 1):
            if end < len(nodes) and not any(name in cuts for name in node.output):
                continue
            made = [name for one in nodes[start:end] for name in one.output]
            outputs = [name for name in made if name in self.outputs or last_read.get(name, 0) >= end]
            if outputs:
                self.pieces.append(Piece(model, nodes[start:end], outputs, self.constants, self.example))
                self.example |= self.pieces[-1].run(self.example)
            start = end

    def _fold_constants(self, nodes: list[NodeProto]) -> list[NodeProto]:
        """Computes what no input decides, such as a transposed weight, and returns the other nodes."""
        known = set(self.constants)
        constant: list[NodeProto] = []
        computed: list[NodeProto] = []
        for node in nodes:
            may_be_constant = not any(word in node.op_type for word in NEVER_CONSTANT)
            if may_be_constant and known.issuperset(read_by(node)):
                known.update(node.output)
                constant.append(node)
            else:
                computed.append(node)
        wanted = {name for node in computed for name in read_by(node)}.union(self.outputs)
        if outputs := [name for node in constant for name in node.output if name in wanted]:
            self.constants |= Piece(self.model, constant, outputs, self.constants, {}).run({})
        return computed

    def with_constants(self, piece: Piece, changed: Mapping[str, Array]) -> Piece:
        return Piece(self.model, piece.nodes, piece.outputs, {**self.constants, **changed}, self.example)

    def run(self, inputs: Values) -> Values:
        """The values of every tensor that passes between two pieces."""
        values = dict(inputs)
        for piece in self.pieces:
            values |= piece.run(values)
        return values

    def rerun(
        self, before: Values, pieces: Mapping[Piece, Piece], tensors: Mapping[str, Callable[[Array], Array]]
    ) -> list[Array]:
        """The outputs of the run that gave `before`, with these pieces replaced and these tensors changed."""
        values = dict(before)
        changed = set(tensors).intersection(before)
        values |= {name: tensors[name](before[name]) for name in changed}
        for piece in self.pieces:
            if piece in pieces or not changed.isdisjoint(piece.inputs):
                for name, value in pieces.get(piece, piece).run(values).items():
                    values[name] = tensors[name](value) if name in tensors else value
                    changed.add(name)
        return [np.asarray(values[name] if name in values else self.constants[name]) for name in self.outputs]
