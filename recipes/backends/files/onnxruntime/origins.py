"""Finds the user's nodes behind each node of a graph that ONNX Runtime has rewritten.

Its fusions keep the name of their last output, and its changes of layout keep a part of the node's own name.
"""

import re
from collections.abc import Sequence

from layers import FOLLOWERS, Network, Node
from onnx import GraphProto, NodeProto

# What the quantisers and the loader make of a tensor's name.
RENAMED = re.compile(
    r"^InsertedPrecisionFreeCast_|/duplicated(_token_\d+)?$"
    r"|(_(Quantize|Dequantize)Linear_(Input|Output)|_quantized|_pre_q|_q_to_dq|_guarded|_cast_to_fp16)$"
)
# These are ONNX Runtime's own, unless the user's model has the very node.
ADDED = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "Cast", "Transpose", "Sum"}
ADDED |= {"ReorderInput", "ReorderOutput"}


def user_tensor(name: str, known: set[str]) -> str | None:
    while name not in known:
        name, changes = RENAMED.subn("", name)
        if not changes:
            return None
    return name


def tensors_of(network: Network) -> set[str]:
    return {name for node in network.nodes.values() for name in [*node.inputs, *node.outputs] if name}


def find(graph: GraphProto, network: Network) -> list[list[str]]:
    """For each node of the graph, the user's nodes that it computes."""
    known = tensors_of(network)
    kept = {user_tensor(name, known) for node in graph.node for name in [*node.input, *node.output]}
    found = [anchors(node, network, known) for node in graph.node]
    join_parts(graph, found)
    found = joined(found)
    owners = {node.name: nodes for nodes in found for node in nodes}

    def sources_of(node: Node) -> list[Node]:
        return [network.producers[name] for name in node.inputs if name in network.producers]

    def vanished_sources(node: Node) -> list[Node]:
        return [network.producers[name] for name in node.inputs if name in network.producers and name not in kept]

    # Forwards first: an activation belongs to the layer before it.
    order = {name: position for position, name in enumerate(network.nodes)}
    for node in network.nodes.values():
        # The loader gives the freed name of a layer's output to other tensors, so that one may seem to be kept.
        before = sources_of(node) if node.op in ("Relu", "Clip") else vanished_sources(node)
        sources = [source.name for source in before if source.name in owners]
        if node.name not in owners and node.op in FOLLOWERS and sources:
            owners[node.name] = owners[max(sources, key=order.__getitem__)]
            owners[node.name].append(node)
    computed = computed_nodes(network, graph)
    for nodes in found:
        # The list grows as it is read.
        for node in nodes:
            for source in vanished_sources(node):
                if source.name not in owners and source.name in computed:
                    owners[source.name] = nodes
                    nodes.append(source)
    return [sorted((node.name for node in nodes), key=order.__getitem__) for nodes in found]


def anchors(node: NodeProto, network: Network, known: set[str]) -> list[Node]:
    """The nodes that its name and its outputs point to."""
    if node.op_type in ADDED and not node.name.endswith("_output_quantized_cast"):
        same = network.nodes.get(node.name or node.output[0])
        return [same] if same and same.op == node.op_type else []
    # A change of layout names a node's output after that node, and another's output may be called so too.
    own_name = node.name.rpartition("_token_")[0]
    outputs = [user_tensor(name, known) for name in node.output if name != own_name or name not in network.nodes]
    nodes = [network.producers[name] for name in outputs if name in network.producers]
    # An operator in the blocked layout is named after a tensor, which another node may be called too.
    tensor, is_blocked, _ = node.name.rpartition("_nchwc")
    named = network.producers.get(tensor) if is_blocked else None
    named = named or network.named(node.name or node.output[0])
    # A fusion may bear the name of any node near it.
    if named and (not nodes or named.op in node.op_type):
        nodes.append(named)
    return list({one.name: one for one in nodes}.values())


def join_parts(graph: GraphProto, found: list[list[Node]]) -> None:
    """Gives a layer the unpacking of its weights, and the reshape after the `Gemm` that was made of it."""
    stored = {tensor.name for tensor in graph.initializer}
    places = {output: place for place, node in enumerate(graph.node) for output in node.output if output}
    for place, node in enumerate(graph.node):
        for source in (places[name] for name in node.input if name in places):
            before = graph.node[source]
            if before.op_type == "DequantizeLinear" and before.input[0] in stored and not found[source]:
                found[source] = found[place]
            elif node.name.startswith("gemm_output_reshape") and before.op_type in ("Gemm", "FusedGemm", "QGemm"):
                found[source] += [one for one in found[place] if one not in found[source]]
                found[place] = found[source]


def joined(found: list[list[Node]]) -> list[list[Node]]:
    """Operators that have a node in common are parts of one layer, and get one list."""
    groups: dict[str, list[Node]] = {}
    for nodes in found:
        group = list({one.name: one for node in nodes for one in [*groups.get(node.name, []), *nodes]}.values())
        groups |= {node.name: group for node in group}
    return [groups[nodes[0].name] if nodes else [] for nodes in found]


def computed_nodes(network: Network, graph: GraphProto) -> set[str]:
    """The nodes that depend on the inputs' values. The others are folded into constants."""
    tensors = {one.name for one in graph.input} - {one.name for one in graph.initializer}
    names = set()
    for node in network.nodes.values():
        if node.op != "Shape" and not tensors.isdisjoint(node.inputs):
            names.add(node.name)
            tensors.update(node.outputs)
    return names


def nodes_behind(graph: GraphProto, network: Network, names: Sequence[str]) -> list[NodeProto]:
    """The graph's nodes that compute any of these nodes of the user's."""
    wanted = set(names)
    return [node for node, own in zip(graph.node, find(graph, network), strict=True) if wanted.intersection(own)]
