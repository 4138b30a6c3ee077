"""Keeps raised nodes in float when ONNX Runtime loads a QDQ file, whatever the session's options.

It quantises any operator between a `DequantizeLinear` and a `QuantizeLinear`, even one with float weights, and it moves
those two across reshapes and pools. It does neither across a `Sum` of one tensor, which costs a copy.
"""

from onnx import GraphProto, NodeProto, helper

# ONNX Runtime moves quantisation across these, or drops them before it.
TRANSPARENT = {"MaxPool", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Slice", "Relu", "Clip"}


def insert(graph: GraphProto, raised: set[str], quantised: set[str]) -> None:
    """`raised` and `quantised` name the nodes that were kept from the quantiser, and those that it was given."""
    producers = {output: node for node in graph.node for output in node.output}
    readers: dict[str, list[NodeProto]] = {}
    for node in graph.node:
        for name in node.input:
            readers.setdefault(name, []).append(node)

    def before_rounding(name: str) -> str:
        """A float tensor that is rounded only for its other readers is read as it was."""
        widening = producers.get(name)
        rounding = producers.get(widening.input[0]) if widening and widening.op_type == "DequantizeLinear" else None
        if rounding is None or rounding.op_type != "QuantizeLinear":
            return name
        source = producers.get(rounding.input[0])
        return name if source and source.name in quantised else str(rounding.input[0])

    def is_dequantised(name: str) -> bool:
        node = producers.get(name)
        while node and node.op_type in TRANSPARENT and node.name not in raised:
            node = producers.get(node.input[0])
        return node is not None and node.op_type == "DequantizeLinear"

    def is_quantised_next(name: str) -> bool:
        return any(
            node.op_type == "QuantizeLinear"
            or (node.op_type in TRANSPARENT and node.name not in raised and is_quantised_next(node.output[0]))
            for node in readers.get(name, [])
        )

    nodes = []
    guarded = set()
    for node in graph.node:
        for index, name in enumerate(node.input if node.name in raised else []):
            node.input[index] = name = before_rounding(name)
            if is_dequantised(name):
                if name not in guarded:
                    guarded.add(name)
                    nodes.append(helper.make_node("Sum", [name], [f"{name}_guarded"], f"{name}_guard"))
                node.input[index] = f"{name}_guarded"
        nodes.append(node)
        if node.name in raised and node.op_type in TRANSPARENT and is_quantised_next(node.output[0]):
            name = node.output[0]
            node.output[0] = f"{name}_guarded"
            nodes.append(helper.make_node("Sum", [node.output[0]], [name], f"{name}_guard"))
    del graph.node[:]
    graph.node.extend(nodes)
