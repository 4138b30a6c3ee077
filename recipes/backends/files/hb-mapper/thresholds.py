"""Reads which of the user's tensors hb_mapper makes 8 bits wide, and their ranges, from its calibrated model."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx
from layers import WITH_WEIGHTS, Network

FOLDED_INTO_WEIGHTS = {"BatchNormalization", "Add", "Sub", "Mul", "Div"}


def users_tensor(network: Network, tensor: str, known: set[str], producers: dict[str, Any]) -> str | None:
    """hb_mapper renames tensors where it changes a layout or normalises the input."""
    while tensor not in known and (producer := producers.get(tensor)):
        if producer.name in network.nodes:
            return network.nodes[producer.name].outputs[0]
        if producer.op_type not in ("Reshape", "Transpose", "HzPreprocess", "HzCalibration"):
            return None
        tensor = producer.input[0]
    return tensor if tensor in known else None


def after_folding(network: Network, tensor: str, remaining: set[str]) -> str:
    """A convolution's output keeps its name when the nodes after it are folded into the weights."""
    if tensor not in network.producers or network.producers[tensor].op not in WITH_WEIGHTS:
        return tensor
    while True:
        readers = [node for node in network.nodes.values() if tensor in node.inputs]
        if len(readers) != 1 or readers[0].name in remaining or readers[0].op not in FOLDED_INTO_WEIGHTS:
            return tensor
        tensor = readers[0].outputs[0]


def narrow_tensors(network: Network, calibrated: Path) -> dict[str, list[float] | None]:
    graph = onnx.load(calibrated).graph
    producers = {output: node for node in graph.node for output in node.output}
    known = {name for node in network.nodes.values() for name in node.inputs + node.outputs}
    remaining = {node.name for node in graph.node}
    weights = {weight.name for weight in graph.initializer}
    tensors: dict[str, list[float] | None] = {}
    for node in graph.node:
        if node.op_type != "HzCalibration" or node.input[0] in weights:
            continue
        stated = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        tensor = users_tensor(network, node.input[0], known, producers)
        limits = stated.get("thresholds", [])
        # A tensor with a range for each channel is left out, since one range for all would overstate its error.
        if tensor and len(limits) == 1 and stated.get("qtype") in (b"int8", b"uint8"):
            lowest = -limits[0] if stated["qtype"] == b"int8" else 0
            tensors[after_folding(network, tensor, remaining)] = [lowest, limits[0]]
    return tensors
