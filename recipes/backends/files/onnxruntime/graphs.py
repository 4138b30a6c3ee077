"""What the converter reads from an ONNX graph, and the small edits that it makes. None needs the weights' values."""

import math
from collections.abc import Iterator

from onnx import GraphProto, ModelProto, NodeProto, TensorProto
from quantised import Weights

STANDARD_DOMAINS = ("", "ai.onnx")
# The first IR version in which a weight need not also be an input.
IR_WITH_CONSTANT_WEIGHTS = 4
# The operators that have weights, and the inputs that may be those. Biases and normalisations' scales are not counted.
WEIGHT_INPUTS = {
    "Conv": [1],
    "ConvInteger": [1],
    "ConvTranspose": [1],
    "DeformConv": [1],
    "Gemm": [0, 1],
    "MatMul": [0, 1],
    "MatMulInteger": [0, 1],
    "Einsum": [0, 1],
    "Gather": [0],
    "RNN": [1, 2],
    "GRU": [1, 2],
    "LSTM": [1, 2],
    "QLinearConv": [3],
    "QLinearMatMul": [0, 3],
    # ONNX Runtime's own.
    "QGemm": [0, 3],
    "DynamicQuantizeLSTM": [1, 2],
    "DynamicQuantizeMatMul": [1],
    "MatMulIntegerToFloat": [0, 1],
    "Attention": [1],
    "QAttention": [1],
    "EmbedLayerNormalization": [2, 3, 4],
    "QEmbedLayerNormalization": [2, 3, 4],
    "FusedConv": [1],
    "FusedGemm": [0, 1],
    "FusedMatMul": [0, 1],
}
# A weight is still that weight after these.
PASSING_OPERATORS = {"QuantizeLinear", "DequantizeLinear", "Cast", "Identity", "Reshape", "Transpose"}
FLOAT_TYPES = {TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16}
QUANTISED_TYPES = {TensorProto.INT8, TensorProto.UINT8}


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph, and the bodies of its loops and branches."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_graphs(attribute.g)


def all_nodes(graph: GraphProto) -> list[NodeProto]:
    return [node for part in all_graphs(graph) for node in part.node]


def with_bodies(node: NodeProto) -> list[NodeProto]:
    """A node, and all that are inside it if it is a loop or a branch."""
    bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return [node, *(inner for body in bodies for inner in all_nodes(body))]


def fix_weights(model: ModelProto) -> None:
    """Older exporters list the weights as inputs too, and ONNX Runtime then takes them for values that may change."""
    names = {tensor.name for tensor in model.graph.initializer}
    inputs = [one for one in model.graph.input if one.name not in names]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, IR_WITH_CONSTANT_WEIGHTS)


def name_nodes(model: ModelProto) -> None:
    """The quantiser tells nodes apart by their names, which are optional. A nameless one takes its output's."""
    nodes = all_nodes(model.graph)
    taken = {node.name for node in nodes}
    for node in nodes:
        if not node.name:
            name = node.output[0]
            while name in taken:
                name += "_"
            node.name = name
            taken.add(name)


def drop_unused_opsets(model: ModelProto) -> None:
    """ONNX Runtime lists every domain that it knows, in versions that a board's older one may refuse."""
    used = {node.domain for node in all_nodes(model.graph)}.union(STANDARD_DOMAINS)
    opsets = [opset for opset in model.opset_import if opset.domain in used]
    del model.opset_import[:]
    model.opset_import.extend(opsets)


def keep_biases_apart(graph: GraphProto, layers: set[str]) -> None:
    """Gives the bias after each of these `MatMul`s the rank of their result.

    ONNX Runtime would join a flat one with its layer into a `Gemm`, which it computes in float unless the result is rounded.
    """
    stored = {tensor.name: tensor for tensor in graph.initializer}
    ranks = {one.name: len(one.type.tensor_type.shape.dim) for one in graph.value_info}
    products = {node.output[0] for node in graph.node if node.op_type == "MatMul" and node.name in layers}
    # The rank of the product that each reader adds a tensor to, or 0 for a reader that does something else.
    added_to: dict[str, set[int]] = {}
    for node in all_nodes(graph):
        sums = products.intersection(node.input) if node.op_type == "Add" else set()
        for name in node.input:
            added_to.setdefault(name, set()).add(max((ranks.get(product, 0) for product in sums), default=0))
    for name, tensor in stored.items():
        rank = min(added_to.get(name, {0}))
        if len(tensor.dims) == 1 and rank > 2:
            tensor.dims[:] = [1] * (rank - 1) + [tensor.dims[0]]
    described = [one for one in graph.value_info if one.name not in stored]
    del graph.value_info[:]
    graph.value_info.extend(described)


def weights(graph: GraphProto) -> list[Weights]:
    """Each stored tensor that a layer takes as its weights, once."""
    nodes = all_nodes(graph)
    stored = {tensor.name: tensor for part in all_graphs(graph) for tensor in part.initializer}
    stored |= {node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"}
    producers = {output: node for node in nodes for output in node.output}
    found = {}
    for node in nodes:
        for index in WEIGHT_INPUTS.get(node.op_type, []):
            name = node.input[index] if index < len(node.input) else ""
            # Training for quantisation leaves float weights, which the runtime rounds as it loads them.
            is_rounded = False
            while name in producers and producers[name].op_type in PASSING_OPERATORS:
                is_rounded |= producers[name].op_type == "QuantizeLinear"
                name = producers[name].input[0]
            tensor = stored.get(name)
            if tensor is not None and tensor.data_type in FLOAT_TYPES | QUANTISED_TYPES:
                is_quantised = is_rounded or tensor.data_type in QUANTISED_TYPES
                found[name] = Weights(node.name or node.output[0], node.op_type, math.prod(tensor.dims), is_quantised)
    return list(found.values())


def is_transformer(graph: GraphProto) -> bool:
    """Whether it has attention, which multiplies two computed matrices, and most weights outside convolutions."""
    stored = {tensor.name for tensor in graph.initializer}
    has_attention = any(
        node.op_type.endswith("Attention") or (node.op_type == "MatMul" and stored.isdisjoint(node.input))
        for node in graph.node
    )
    found = weights(graph)
    in_convolutions = sum(one.values for one in found if "Conv" in one.operator)
    return has_attention and in_convolutions < sum(one.values for one in found) / 2


def decoding_nodes(graph: GraphProto) -> list[str]:
    """The nodes between the last layers and each output that is joined from several parts, as a detector's is.

    Joined tensors share one scale. Beside boxes of up to 640 pixels, every score would round to 0.
    """
    stored = {tensor.name for tensor in graph.initializer}
    producers = {output: node for node in graph.node for output in node.output}
    integers = {one.name for one in graph.value_info if one.type.tensor_type.elem_type not in FLOAT_TYPES}

    def is_layer(node: NodeProto) -> bool:
        if node.op_type == "Gather" or node.op_type not in WEIGHT_INPUTS or stored.isdisjoint(node.input):
            return False
        # YOLOv8 takes the mean of each side's distribution with a convolution, which is part of decoding.
        before = producers.get(node.input[0])
        while before is not None and before.op_type in PASSING_OPERATORS:
            before = producers.get(before.input[0])
        return before is None or before.op_type != "Softmax"

    decoding: list[str] = []
    for output in graph.output:
        tail: dict[str, str] = {}
        waiting = [output.name]
        while waiting:
            node = producers.get(waiting.pop())
            if node is not None and node.name not in tail and not is_layer(node):
                tail[node.name] = node.op_type
                waiting.extend(name for name in node.input if name not in integers)
        if "Concat" in tail.values():
            decoding.extend(name for name in tail if name not in decoding)
    return decoding
