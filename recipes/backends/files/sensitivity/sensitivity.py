"""sensitivity.py MODEL CONVERTED SAMPLES FLOAT DATASET_FORMAT OUT [CALIBRATION]: what int8 costs in each layer.

A table of tensors' errors blames layers whose errors never reach the output. So this rounds one layer's weights, or one
tensor, in the float model, and measures how far the output moves. The conversion's `layers.json` says which layers are in
int8 and how it rounds, so that one analysis serves every vendor, with no further conversion.
"""

import json
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import rounding
from effect import Effect, read_parts
from harness import explained
from interchange import Array, Samples
from layers import LAYERS_FILE, WITH_WEIGHTS, Network, Operator, Rounding, write_layers
from pieces import Piece, Pieces

# They hand on values that are rounded already.
PASSING = {"Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze", "Identity", "MaxPool", "Slice", "Split", "Pad"}
# The constants of other operators are biases, bounds and sizes, which no converter makes 8 bits wide.
WEIGHT_INPUTS = {"Gather": [0], "Add": [0, 1], "Sub": [0, 1], "Mul": [0, 1], "LSTM": [1, 2], "GRU": [1, 2]}
WEIGHT_INPUTS |= {"RNN": [1, 2], "Conv": [1], "ConvTranspose": [1], "Gemm": [0, 1], "MatMul": [0, 1], "Einsum": [0, 1]}
# The analysis takes as many runs as fit in so many multiplications, so that every machine takes the same ones.
WORK = 3e11
FEWEST_RUNS, MOST_RUNS = 2, 32
# Starting a piece takes about as long as this many multiplications.
WORK_OF_A_PIECE = 1e6
MOST_CALIBRATION_RUNS = 256
ASSUMED = "the conversion does not list its layers, so the errors assume that all with weights are in int8"


@dataclass
class Layer:
    """A layer in int8, with the errors of rounding each thing that it touches."""

    name: str
    op: str
    inputs: list[str]
    outputs: list[str]
    weights: int = 0
    of_weights: list[float] = field(default_factory=list)
    of_activations: list[float] = field(default_factory=list)
    # Of tensors that another layer makes. They stay 8 bits wide until both are raised.
    of_inputs: list[float] = field(default_factory=list)

    def row(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "op": self.op,
            "precision": "int8",
            "weights": self.weights,
            "error": math.hypot(*self.of_weights, *self.of_activations),
            "weights_error": math.hypot(*self.of_weights),
            "activations_error": math.hypot(*self.of_activations),
            "inputs_error": math.hypot(*self.of_inputs),
        }


def read_layer(row: dict[str, Any], network: Network) -> Layer:
    nodes = [network.nodes[name] for name in [row["name"], *row["fused"]]]
    read = [name for node in nodes for name in node.inputs]
    made = [name for node in nodes for name in node.outputs]
    return Layer(
        row["name"], row["op"], [name for name in read if name not in made], [name for name in made if name not in read]
    )


def read_conversion(folder: Path, network: Network) -> tuple[list[Layer], Rounding, list[str]]:
    """Its layers in int8, how it rounds, and what had to be assumed."""
    if (folder / LAYERS_FILE).exists():
        described = json.loads((folder / LAYERS_FILE).read_bytes())
        rows, how, notes = described["layers"], Rounding(**described["rounding"] or {}), []
    else:
        nodes = [node for node in network.nodes.values() if node.op in WITH_WEIGHTS]
        rows = network.layers([Operator(node.name, node.op, [node.name], precision="int8") for node in nodes])
        how, notes = Rounding(), [ASSUMED]
    return [read_layer(row, network) for row in rows if row["precision"] == "int8" and not row["is_added"]], how, notes


def is_float(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind == "f" and values.size > 0


def tensor_ranges(
    model: Pieces, stated: dict[str, list[float] | None], calibration: Samples
) -> dict[str, list[float]]:
    """Those that the conversion leaves open are the extremes that calibration sees."""
    ranges = {name: limits or [0, 0] for name, limits in stated.items() if is_float(model.example.get(name))}
    if unknown := [name for name in ranges if not stated[name]]:
        for feed in islice(calibration.feeds(), MOST_CALIBRATION_RUNS):
            values = model.run(feed)
            for name in unknown:
                low, high = rounding.extremes(values[name])
                ranges[name] = [min(low, ranges[name][0]), max(high, ranges[name][1])]
    return ranges


def rounded_weights(model: Pieces, layers: list[Layer], how: Rounding) -> dict[str, tuple[Piece, dict[str, Array]]]:
    """For each layer that has weights: the piece that it is in, and those weights rounded."""
    names = {layer.name for layer in layers}
    found = {}
    for piece in model.pieces:
        for node in (node for node in piece.nodes if node.name in names):
            changed = {}
            for position in WEIGHT_INPUTS.get(node.op_type, []):
                if is_float(values := model.constants.get(node.input[position])) and values is not None:
                    axis = rounding.channel_axis(node, position, values.ndim)
                    changed[node.input[position]] = rounding.weights(values, axis, how)
            if changed:
                found[node.name] = (piece, changed)
    return found


def affordable_runs(model: Pieces, changes: int) -> int:
    """A layer multiplies each of its weights once for each place, and half of the model follows the average change."""
    work = 0.0
    for piece in model.pieces:
        size = max(np.size(model.example[name]) for name in piece.outputs)
        work += WORK_OF_A_PIECE + size * len(piece.nodes)
        for node in (node for node in piece.nodes if node.op_type in WITH_WEIGHTS):
            if (weights := model.constants.get(node.input[1])) is not None and weights.ndim > 1:
                axis = rounding.channel_axis(node, 1, weights.ndim) or 0
                work += size * weights.size / max(1, weights.shape[axis])
    return int(np.clip(WORK / max(1, work * changes / 2), FEWEST_RUNS, MOST_RUNS))


def attribute(tensor: str, error: float, layers: list[Layer], rounded: set[str]) -> None:
    """A tensor's error belongs to the layer that makes it, or if that is in float, to those that read it."""
    maker = next((layer for layer in layers if tensor in layer.outputs), None)
    if maker:
        is_handed_on = maker.op in PASSING and not rounded.isdisjoint(maker.inputs)
        (maker.of_inputs if is_handed_on else maker.of_activations).append(error)
    for reader in (layer for layer in layers if tensor in layer.inputs):
        (reader.of_inputs if maker else reader.of_activations).append(error)


def main() -> None:
    source, converted, scored, float_outputs, dataset_format, out, *calibration = sys.argv[1:]
    samples = Samples(scored)
    network = Network()
    layers, how, notes = read_conversion(Path(converted), network)
    stated = how.tensors
    if stated is None:
        stated = dict.fromkeys(name for layer in layers for name in layer.inputs + layer.outputs)
    whole = onnx.load(source, format="protobuf")
    network.name_nodes(whole.graph.node)
    model = Pieces(whole, stated, next(samples.feeds()))
    if how.is_dynamic:
        stated = {name: [0, 0] for name in stated}
    ranges = tensor_ranges(model, stated, Samples(calibration[0]) if calibration else samples)
    tensors: dict[str, Callable[[Array], Array]]
    tensors = {name: partial(rounding.tensor, limits=limits, rounding=how) for name, limits in ranges.items()}
    weights = rounded_weights(model, layers, how)
    alone = {name: {piece: model.with_constants(piece, changed)} for name, (piece, changed) in weights.items()}
    every_weight = {name: values for _, changed in weights.values() for name, values in changed.items()}
    together = {piece: model.with_constants(piece, every_weight) for piece in {piece for piece, _ in weights.values()}}

    parts = read_parts(Path(float_outputs), dataset_format == "random")
    of_weights = {name: Effect(parts) for name in alone}
    of_tensors = {name: Effect(parts) for name in tensors}
    of_all = Effect(parts)
    for feed in islice(samples.feeds(), affordable_runs(model, len(alone) + len(tensors))):
        before = model.run(feed)
        wanted = model.rerun(before, {}, {})
        for name, effect in of_weights.items():
            effect.add(wanted, model.rerun(before, alone[name], {}))
        for name, effect in of_tensors.items():
            effect.add(wanted, model.rerun(before, {}, {name: tensors[name]}))
        of_all.add(wanted, model.rerun(before, together, tensors))

    for layer in (layer for layer in layers if layer.name in of_weights):
        layer.weights = sum(values.size for values in weights[layer.name][1].values())
        layer.of_weights.append(of_weights[layer.name].error())
    for name, effect in of_tensors.items():
        attribute(name, effect.error(), layers, set(tensors))
    analysed = {"error": of_all.error(), "samples": min(samples.count, len(of_all.runs) * samples.batch)}
    write_layers(out, [layer.row() for layer in layers], notes, analysed=analysed)


if __name__ == "__main__":
    with explained("the layers' errors cannot be measured"):
        main()
