"""Which of the user's nodes an OpenVINO model has in int8, and which tensors it rounds.

This reads the converted model, which is the same on every board. The compiled one is not: each processor fuses in its
own way, and hides an `Add` whose inputs are rounded inside the convolution before it.
"""

from typing import Any

import graph
from layers import CPU, FOLLOWERS, Network, Node, Operator, Rounding

# NNCF rounds a tensor before these, and not again after them.
MOVING = {"Reshape", "Transpose", "Squeeze", "Unsqueeze", "MaxPool", "AdaptiveMaxPool", "ReduceMax", "Pad", "Concat"}
MOVING |= {"Split", "VariadicSplit", "Slice", "StridedSlice", "Gather", "Tile", "DepthToSpace", "ShuffleChannels"}
# NNCF's factor for each channel of a transformer's activation, which it takes out of the weights.
SMOOTHING = "/nncf_smooth_quant"
# NNCF's guard against channels of zeros. Through it, one channel of very large weights costs all others their bits.
MIN_CHANNEL_RANGE = 0.01


def computing(model: Any) -> list[Any]:
    """The operators that depend on the values of an input, in order."""
    found: dict[int, Any] = {}
    for one in model.get_ordered_ops():
        kind = one.get_type_name()
        reads_values = kind != "ShapeOf" and any(source.get_instance_id() in found for source in graph.sources(one))
        if kind == "Parameter" or (reads_values and kind != "Result"):
            found[one.get_instance_id()] = one
    return list(found.values())


def is_nncfs(one: Any) -> bool:
    return bool(one.get_type_name() == "FakeQuantize" or one.get_friendly_name().endswith(SMOOTHING))


def parts_by_node(model: Any, network: Network) -> dict[str, list[Any]]:
    """OpenVINO makes several operators of a node and names them freely, but keeps the names of the node's outputs."""
    positions = {name: position for position, name in enumerate(network.nodes)}
    readers: dict[int, str] = {}
    parts: dict[str, list[Any]] = {}
    for one in reversed(computing(model)):
        tensors = [name for output in one.outputs() for name in output.get_names() if name in network.producers]
        # The later names are those of nodes that do nothing, such as an Identity.
        makers = sorted((network.producers[name].name for name in tensors), key=positions.__getitem__)
        owner = makers[0] if makers else readers.get(one.get_instance_id())
        if owner is None or one.get_type_name() == "Parameter":
            continue
        readers |= {source.get_instance_id(): owner for source in graph.sources(one)}
        if not is_nncfs(one):
            parts.setdefault(owner, []).append(one)
    return {name: parts[name] for name in network.nodes if name in parts}


def parts_in_int8(model: Any) -> set[int]:
    """Those that read a rounded tensor or rounded weights, by their instance ids."""
    rounded: set[int] = set()
    found = set()
    for one in computing(model):
        key, kind = one.get_instance_id(), one.get_type_name()
        if any(source.get_instance_id() in rounded for source in graph.sources(one)):
            found.add(key)
        if kind == "FakeQuantize" or (kind in MOVING and key in found):
            rounded.add(key)
    return found | with_weights_of(model, range(1, 16))


def with_weights_of(model: Any, bits: range) -> set[int]:
    layers = graph.weights_by_layer(model).items()
    return {key for key, weights in layers if any(one.get_element_type().bitwidth in bits for one in weights)}


def operators(model: Any, network: Network) -> list[Operator]:
    in_int8, in_fp16 = parts_in_int8(model), with_weights_of(model, range(16, 17))
    listed: list[Operator] = []
    by_node: dict[str, Operator] = {}

    def precision_of(parts: list[Any]) -> str | None:
        keys = {one.get_instance_id() for one in parts}
        if keys & in_int8:
            return "int8"
        if keys & in_fp16:
            return "fp16"
        # An If or a Loop has a body of its own, and integers have no precision to choose.
        has_body = any(one.get_type_name() in ("If", "Loop") for one in parts)
        return "fp32" if not has_body and parts[0].get_output_element_type(0).is_real() else None

    def only_source(node: Node) -> Operator | None:
        makers = (network.producers[name].name for name in node.inputs if name in network.producers)
        sources = {by_node[name].name: by_node[name] for name in makers if name in by_node}
        return sources.popitem()[1] if len(sources) == 1 else None

    for name, parts in parts_by_node(model, network).items():
        node, precision = network.nodes[name], precision_of(parts)
        before = only_source(node) if node.op in FOLLOWERS and precision == "fp32" else None
        # An activation is computed in fp32 on its layer's sums, so it may be raised without that layer.
        if before and (before.precision == precision or network.overrides.get(name, {}).get("precision") != precision):
            before.nodes.append(name)
            by_node[name] = before
        else:
            by_node[name] = Operator(name, node.op, [name], device=CPU, precision=precision)
            listed.append(by_node[name])
    return listed


def rounding(model: Any, network: Network, weight_bits: int) -> Rounding:
    """A tensor that is rounded channel by channel, or after smoothing, has no one range."""
    inputs = {name for port in model.inputs for name in port.get_names()}
    read = {name for node in network.nodes.values() for name in node.inputs} & (inputs | set(network.producers))
    tensors: dict[str, list[float] | None] = {}
    for one in (one for one in computing(model) if one.get_type_name() == "FakeQuantize"):
        tensor = one.input_value(0)
        low, high = (source.get_data() for source in graph.sources(one)[1:3])
        limits = [low.item(), high.item()] if low.size == high.size == 1 else None
        if is_nncfs(tensor.get_node()):
            tensor, limits = tensor.get_node().input_value(0), None
        # Behind an Identity it has several names, and is still rounded once.
        tensors |= dict.fromkeys(sorted(read & tensor.get_names())[-1:], limits)
    return Rounding(weight_bits=weight_bits, min_channel_range=MIN_CHANNEL_RANGE, tensors=tensors)
