"""Reads where each operator runs, and in which types, from nncase's program after quantisation.

That program has no names. Its operators are paired with the user's nodes by their kinds, in the order of a walk back
from the outputs. Elementwise work on the KPU is left out, and so counts as fused into the layer before it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from layers import CPU, WITH_WEIGHTS, Network, Node, Operator

KPU = "KPU"
PRECISIONS = {"u8": "int8", "i8": "int8", "i16": "int16", "f16": "fp16", "f32": "fp32"}
# `%7 = GNNEConv2D(%5, %6, const(i32 : 0)): // f16[1,16,8,8]`. What starts with GNNE runs on the KPU.
LINE = re.compile(r"^ *(%\d+) = (\w*)(.*): // \(*(\w+)(?:\[([\d,]*))?", re.MULTILINE)
POOLS = {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceSum", "ReduceMax"}
# The ONNX operators behind nncase's, where the names differ.
ORIGINS = {
    "Conv2D": {"Conv", "Gemm", "MatMul"},
    "Conv2DTranspose": {"ConvTranspose"},
    "MatMul": {"MatMul", "Gemm", "Einsum"},
    "Pdp0DW": {"Conv"},
    "Pdp0Reduce": POOLS,
    "Pdp1": POOLS,
    "Reduce": POOLS,
    "ReduceWindow2D": POOLS,
    "ResizeImage": {"Resize", "Upsample"},
    "Ai2dResize": {"Resize", "Upsample"},
    "LayerNorm": {"LayerNormalization"},
}
# These compute nothing. Later stages fuse most of them, so where they run is not settled.
MOVERS = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Concat", "Split", "Slice", "Pad", "Transpose", "Cast"}
MOVERS |= {"Constant", "Shape", "Identity"}
UNLISTED = MOVERS | {"", "Load", "LoadW", "Store", "Quantize", "Dequantize", "Activation", "GetItem"}


@dataclass
class Call:
    op: str
    device: str
    operands: list[str]
    type: str
    shape: list[int]


def calls_of(dumps: Path) -> dict[str, Call]:
    calls = {}
    for file in dumps.glob("*_QuantizePass/main.il"):
        for name, op, rest, element, shape in LINE.findall(file.read_text()):
            if variant := re.match(r"\((?:Binary|Unary)Op\.(\w+)", rest):
                op = variant[1]
            sizes = [int(size) for size in shape.split(",") if size]
            device = KPU if op.startswith(("GNNE", "Ai2d")) else CPU
            calls[name] = Call(op.removeprefix("GNNE"), device, re.findall(r"%\d+", rest), element, sizes)
    return calls


def walk(ends: Iterable[str], sources: Callable[[str], Iterable[str]]) -> Iterator[str]:
    """All that leads to these ends, each after its sources. A deep network would overflow a recursion."""
    seen = set()
    stack: list[tuple[str | None, Iterator[str]]] = [(None, iter(ends))]
    while stack:
        name, rest = stack[-1]
        source = next(rest, None)
        if source is None:
            stack.pop()
            if name is not None:
                yield name
        elif source not in seen:
            seen.add(source)
            stack.append((source, iter(sources(source))))


def nodes_in_order(network: Network) -> list[Node]:
    def sources(name: str) -> list[str]:
        return [network.producers[one].name for one in network.nodes[name].inputs if one in network.producers]

    read = {source for name in network.nodes for source in sources(name)}
    return [network.nodes[name] for name in walk((name for name in network.nodes if name not in read), sources)]


def weights_of(node: Node, scheme: dict[str, Any]) -> dict[str, Any] | None:
    """The scheme's entry for a node's constant weights."""
    entry: dict[str, Any] | None = scheme.get(node.inputs[1]) if node.op in WITH_WEIGHTS and node.inputs[1:] else None
    return entry if entry and entry["DataRangeMode"] == "by_channel" else None


def likeness(call: Call, node: Node, scheme: dict[str, Any]) -> int:
    """0 if the call cannot be this node. Layers with weights count most, since overrides are checked on them."""
    if node.op not in ORIGINS.get(call.op, {call.op}):
        return 0
    weights = weights_of(node, scheme)
    if weights and node.op == "Conv" and call.shape[1:2] != [len(weights["DataRange"])]:
        return 2
    return 4 if weights or (node.op in WITH_WEIGHTS and call.op != "Conv2D") else 1


def paired(calls: list[Call], nodes: list[Node], scheme: dict[str, Any]) -> dict[int, Node]:
    """The node at each place among the calls, in the best alignment that keeps both orders."""
    best = [[0] * (len(nodes) + 1) for _ in range(len(calls) + 1)]
    for row, call in enumerate(calls):
        for column, node in enumerate(nodes):
            together = best[row][column] + likeness(call, node, scheme)
            best[row + 1][column + 1] = max(together, best[row][column + 1], best[row + 1][column])
    pairs = {}
    row, column = len(calls), len(nodes)
    while row and column:
        if best[row][column] == best[row][column - 1]:
            column -= 1
        elif best[row][column] == best[row - 1][column]:
            row -= 1
        else:
            row, column = row - 1, column - 1
            pairs[row] = nodes[column]
    return pairs


@dataclass
class Lowered:
    operators: list[Operator]
    # The user's tensors that an operator reads in 8 bits.
    narrow_tensors: list[str]


def read(dumps: Path, network: Network, scheme: dict[str, Any]) -> Lowered:
    calls = calls_of(dumps)
    in_order = walk(list(calls)[-1:], lambda name: [one for one in calls[name].operands if one in calls])
    listed = [calls[name] for name in in_order if calls[name].op not in UNLISTED]
    pairs = paired(listed, nodes_in_order(network), scheme)
    lowered = Lowered([], [])
    for place, call in enumerate(listed):
        node = pairs.get(place)
        # On the KPU, the first two operands are loads: of the input, and of the weights or the other input.
        loaded = [PRECISIONS.get(calls[one].type) for one in call.operands[:2] if one in calls]
        if call.device == CPU:
            precision = PRECISIONS.get(call.type)
        else:
            precision = loaded[-1] if node and weights_of(node, scheme) else next(iter(loaded), None)
        name, nodes = (node.name, [node.name]) if node else (call.op, [])
        lowered.operators.append(Operator(name, call.op, nodes, [], node is None, call.device, precision))
        if node and call.device == KPU:
            tensors = node.inputs[: 2 if call.op == "MatMul" else 1]
            lowered.narrow_tensors += [one for one, found in zip(tensors, loaded, strict=False) if found == "int8"]
    return lowered
