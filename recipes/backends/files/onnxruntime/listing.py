"""Lists the operators of a model as ONNX Runtime runs it, which is seldom as its file has them."""

import tempfile
from dataclasses import asdict
from pathlib import Path

import graphs
import numpy as np
import onnx
import onnxruntime
import origins
from layers import CPU, WITH_WEIGHTS, Network, Operator, Rounding, write_layers
from onnx import GraphProto, NodeProto, numpy_helper

# These take integers and give floats, or sums that are yet to be scaled.
WIDENING = {"ConvInteger", "MatMulInteger", "MatMulIntegerToFloat", "MatMulNBits", "QAttention"}
WIDENING |= {"DynamicQuantizeMatMul", "DynamicQuantizeLSTM", "QEmbedLayerNormalization"}
ROUNDING = {"QuantizeLinear", "DynamicQuantizeLinear"}
# Exporters spell these out in several nodes, of which the first says little.
SPELT_OUT = ("Gelu", "LayerNormalization")
# The place of the output's scale, without which it gives floats.
QGEMM_OUTPUT_SCALE = 7
LOG_ERRORS = 3


def as_loaded(model: Path) -> GraphProto:
    """The graph after the optimisations of a session with default options, without its weights."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = f"{folder}/model.onnx"
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        # It would warn that the saved graph suits only this processor.
        options.log_severity_level = LOG_ERRORS
        onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath, load_external_data=False).graph


def operators(graph: GraphProto, network: Network) -> list[Operator]:
    """One for each node of a loaded graph. Whatever is not in int8 is listed as fp32."""
    found = origins.find(graph, network)
    is_int8 = in_int8(graph)
    # A dynamically quantised layer is a product of integers, and several operators that scale it.
    int8_nodes = {name for node, names in zip(graph.node, found, strict=True) if is_integer(node) for name in names}
    return [
        Operator(
            node.name or node.output[0],
            node.op_type,
            nodes=names,
            is_added=not names,
            device=CPU,
            precision="int8" if is_one or int8_nodes.intersection(names) else "fp32",
        )
        for node, names, is_one in zip(graph.node, found, is_int8, strict=True)
    ]


def in_int8(graph: GraphProto) -> list[bool]:
    """For each node, whether its arithmetic, its data or its stored weights are 8 bits wide."""
    stored = {tensor.name for tensor in graph.initializer}
    narrow = {tensor.name for tensor in graph.initializer if tensor.data_type in graphs.QUANTISED_TYPES}
    widened_weights = set()
    found = []
    for node in graph.node:
        is_narrow = not narrow.isdisjoint(node.input[:1]) and node.op_type not in ("Shape", "Cast")
        if node.op_type == "DequantizeLinear":
            if node.input[0] in stored:
                widened_weights.add(node.output[0])
        elif (node.op_type in ROUNDING or is_narrow or is_integer(node)) and not gives_floats(node):
            narrow.add(node.output[0])
        has_integers = any(is_integer(one) for one in graphs.with_bodies(node))
        found.append(is_narrow or has_integers or not widened_weights.isdisjoint(node.input))
    return found


def between_roundings(graph: GraphProto) -> list[bool]:
    """For each node, whether it reads a dequantised tensor and its result is quantised again."""
    widened = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    rounded = {node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    return [not widened.isdisjoint(node.input) and not rounded.isdisjoint(node.output) for node in graph.node]


def is_integer(node: NodeProto) -> bool:
    return node.op_type in WIDENING or node.op_type.startswith(("QLinear", "QGemm"))


def gives_floats(node: NodeProto) -> bool:
    return node.op_type in WIDENING or (node.op_type == "QGemm" and len(node.input) <= QGEMM_OUTPUT_SCALE)


def check(listed: list[Operator], network: Network) -> None:
    """As `Network.check`, but a bias that is added to a layer's float result counts as fp32, which it is."""
    parts = []
    for one in listed:
        layers = [name for name in one.nodes if network.nodes[name].op in WITH_WEIGHTS]
        rest = [name for name in one.nodes if name not in layers and name in network.raised("fp32")]
        if not one.op.startswith(("QLinear", "QGemm")) and layers and rest:
            parts.append(Operator(one.name, one.op, rest, device=CPU, precision="fp32"))
            one = Operator(one.name, one.op, [name for name in one.nodes if name not in rest], precision=one.precision)
        parts.append(one)
    network.check(parts)


def write(out: Path, network: Network, listed: list[Operator], rounded: Rounding | None = None) -> None:
    """As `Network.write`, with a note where int8 saves no time."""
    rows = network.layers(listed)
    fusions = {name: one.op for one in listed if one.op.endswith(SPELT_OUT) for name in one.nodes}
    for row in rows:
        row["op"] = fusions.get(row["name"], row["op"])
    widened = sum(one.precision == "int8" and one.op.removeprefix("Fused") in WITH_WEIGHTS for one in listed)
    note = f"ONNX Runtime computes {widened} of the int8 layers in fp32, and widens their weights in every run"
    write_layers(out, rows, [note] if widened else [], rounding=asdict(rounded) if rounded else None)


def rounding(converted: Path, network: Network, is_dynamic: bool) -> Rounding:
    graph = onnx.load(converted, load_external_data=False).graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    known = origins.tensors_of(network)
    tensors: dict[str, list[float] | None] = {}
    for node in graph.node:
        if node.op_type not in ROUNDING:
            continue
        if (name := origins.user_tensor(node.input[0], known)) is None:
            continue
        tensors[name] = None
        if len(node.input) == 3 and all(one in stored and not stored[one].dims for one in node.input[1:]):
            scale, zero = (numpy_helper.to_array(stored[one], str(converted.parent)) for one in node.input[1:])
            if zero.dtype == np.uint8:
                tensors[name] = [float(scale) * (level - int(zero)) for level in (0, 255)]
    # `ConvInteger` has one scale for all its weights.
    weights = graphs.weights(graph)
    is_per_channel = 2 * sum(one.operator == "ConvInteger" for one in weights) <= len(weights)
    return Rounding(is_per_channel=is_per_channel, is_dynamic=is_dynamic, tensors=tensors)
