"""Says what a runtime did with each layer, under the names of the user's own model, in `layers.json`.

A backend's script lists the runtime's operators as `Operator`s. `Network` finds the nodes behind each, through fusing
and renaming, checks that the overrides took effect, and writes the file. It needs only Python 3.8.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

LAYERS_FILE = "layers.json"
CPU = "CPU"
WITH_WEIGHTS = {"Conv", "ConvTranspose", "DeformConv", "Gemm", "MatMul", "Einsum", "LSTM", "GRU", "RNN"}
# Runtimes fold these into the operator before them.
FOLLOWERS = {"Relu", "LeakyRelu", "PRelu", "Clip", "BatchNormalization", "Identity", "Dropout", "Add", "Mul"}
FOLLOWERS |= {"Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Elu", "Gelu", "Softplus", "Mish"}
# A runtime's name is searched only this far, since some join the names of all that they fuse.
MAX_NAME = 400


@dataclass
class Node:
    """One node of the user's model. A nameless one has the name of its first output."""

    name: str
    op: str
    inputs: list[str]
    outputs: list[str]


@dataclass
class Operator:
    """One operator as a runtime or a compiler lists it. What it does not say stays `None`."""

    name: str
    op: str
    # The user's nodes that it computes. If there are none, they are found from `outputs`, and then from `name`.
    nodes: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    # Whether it is the runtime's own work, such as a change of layout or of precision.
    is_added: bool = False
    # `CPU`, or the accelerator's name.
    device: str | None = None
    # `int8`, `int16`, `fp16` or `fp32`: the lowest of its weights and its arithmetic.
    precision: str | None = None
    # Which part on the accelerator it belongs to, from 0.
    subgraph: int | None = None
    ms: float | None = None
    is_estimated: bool = False
    # The vendor's own figures, by a heading such as `cosine alone`.
    figures: dict[str, float] = field(default_factory=dict)


@dataclass
class Rounding:
    """How a conversion makes values 8 bits wide, so that this can be repeated one layer at a time."""

    weight_bits: int = 8
    is_per_channel: bool = True
    has_symmetric_weights: bool = True
    # No channel's weights get a smaller range than this share of the layer's largest weight.
    min_channel_range: float = 0
    has_symmetric_activations: bool = False
    # Whether each tensor's range is taken as the model runs.
    is_dynamic: bool = False
    # The user's tensors that are 8 bits wide, each with its lowest and highest value, or `None` for those that
    # calibration sees. Without this, they are all that pass between two layers in int8.
    tensors: dict[str, list[float] | None] | None = None


class Network:
    """The user's nodes in order, and the overrides of `nodes` with each pattern replaced by the names that it matches."""

    def __init__(self, path: str | Path = "network.json") -> None:
        described = json.loads(Path(path).read_bytes())
        self.nodes = {one["name"]: Node(**one) for one in described["nodes"]}
        # Each may have a `precision`, a device as `on`, and the backend's own keys.
        self.overrides: dict[str, dict[str, Any]] = described["overrides"]
        self.producers = {output: node for node in self.nodes.values() for output in node.outputs if output}
        self._positions = {name: position for position, name in enumerate(self.nodes)}

    def raised(self, precision: str) -> list[str]:
        """The nodes that are asked to have this precision."""
        return [name for name, override in self.overrides.items() if override.get("precision") == precision]

    def name_nodes(self, nodes: Iterable[Any]) -> bool:
        """Gives the nameless ones among an ONNX graph's nodes the names that they have here, and says if there were any."""
        nameless = [node for node in nodes if not node.name]
        for node in nameless:
            node.name = self.producers[next(filter(None, node.output))].name
        return bool(nameless)

    def named(self, text: str) -> Node | None:
        """The node whose name, or whose output's, is the longest whole part of a runtime's name for an operator."""
        if exact := self.nodes.get(text) or self.producers.get(text):
            return exact
        text = text[:MAX_NAME]
        borders = sorted({0, len(text), *(at for gap in re.finditer(r"[\W_]", text) for at in gap.span())})
        parts = [text[start:end] for start in borders for end in borders if start < end]
        for part in sorted(parts, key=len, reverse=True):
            # Exporters number their tensors, and runtimes their operators, so a number counts only at the start.
            if part.isdecimal() and not text.startswith(part):
                continue
            if found := self.nodes.get(part) or self.producers.get(part):
                return found
        return None

    def write(
        self, out: str | Path, operators: Sequence[Operator], rounding: Rounding | None = None, notes: Iterable[str] = ()
    ) -> None:
        """Writes `layers.json` from operators in the order in which they run."""
        write_layers(out, self.layers(operators), notes, rounding=asdict(rounding) if rounding else None)

    def check(self, operators: Sequence[Operator]) -> None:
        """Ends the script if a converter has ignored or undone an override. A node that was folded away has none."""
        for operator, nodes in zip(operators, self._nodes_of(operators)):  # noqa: B905 (Python 3.8)
            for node in nodes:
                override = self.overrides.get(node.name, {})
                for key, found in (("precision", operator.precision), ("on", operator.device)):
                    if key in override and found is not None and found != override[key]:
                        asked = f"`{key}: {override[key]}` for the node `{node.name}`"
                        raise SystemExit(f"error: {asked} did not take effect: its {operator.op} has {found}")

    def layers(self, operators: Sequence[Operator]) -> list[dict[str, Any]]:
        """A row for each of the user's nodes that leads an operator, and one for each operator that was added."""
        rows: list[dict[str, Any]] = []
        by_name: dict[str, dict[str, Any]] = {}
        for operator, nodes in zip(operators, self._nodes_of(operators)):  # noqa: B905 (Python 3.8)
            row = {key: value for key, value in asdict(operator).items() if key not in ("nodes", "outputs")}
            if not nodes:
                # A file that is not ONNX has no nodes, and then the runtime's names are the user's.
                rows.append({**row, "is_added": operator.is_added or bool(self.nodes)})
                continue
            lead = next((node for node in nodes if node.op in WITH_WEIGHTS), nodes[0])
            row.update(name=lead.name, op=lead.op, fused=[node.name for node in nodes if node is not lead])
            if lead.name in by_name:
                add_part(by_name[lead.name], row)
            else:
                by_name[lead.name] = row
                rows.append(row)
        return rows

    def _nodes_of(self, operators: Sequence[Operator]) -> list[list[Node]]:
        """The nodes that each operator computes, in the model's order."""
        found = [self._own_nodes(operator) for operator in operators]
        claimed = {node.name for nodes in found for node in nodes}
        # An operator may be named after the last node that it has fused, or after the first.
        for nodes in found:
            while nodes and nodes[0].op in FOLLOWERS and (before := self._fused_before(nodes[0], claimed)):
                claimed.add(before.name)
                nodes.insert(0, before)
        owners = {node.name: nodes for nodes in found for node in nodes}
        for node in self.nodes.values():
            sources = [self.producers[name].name for name in node.inputs if name in self.producers]
            sources = sorted((name for name in sources if name in owners), key=self._positions.__getitem__)
            if node.name not in owners and node.op in FOLLOWERS and sources:
                owners[node.name] = owners[sources[-1]]
                owners[node.name].append(node)
        return found

    def _own_nodes(self, operator: Operator) -> list[Node]:
        if operator.is_added:
            return []
        nodes = [self.nodes[name] for name in operator.nodes if name in self.nodes]
        nodes = nodes or [self.producers[name] for name in operator.outputs if name in self.producers]
        if not nodes and (named := self.named(operator.name)):
            nodes = [named]
        return sorted({node.name: node for node in nodes}.values(), key=lambda node: self._positions[node.name])

    def _fused_before(self, follower: Node, claimed: set[str]) -> Node | None:
        sources = (self.producers.get(name) for name in follower.inputs)
        free = [node for node in sources if node and node.name not in claimed]
        return next((node for node in free if node.op in WITH_WEIGHTS | FOLLOWERS), None)


def add_part(row: dict[str, Any], part: Mapping[str, Any]) -> None:
    """A compiler may make several operators of one node. Their times add up, and one on the CPU is a fallback."""
    if part["ms"] is not None:
        row["ms"] = (row["ms"] or 0) + part["ms"]
        row["is_estimated"] |= part["is_estimated"]
    for key in ("device", "precision", "subgraph"):
        if row[key] is None:
            row[key] = part[key]
    if part["device"] == CPU:
        row.update(device=CPU, subgraph=None)
    row["figures"] = {**row["figures"], **part["figures"]}
    row["fused"] += [name for name in part["fused"] if name not in row["fused"]]


def write_layers(out: str | Path, rows: Sequence[Mapping[str, Any]], notes: Iterable[str] = (), **more: Any) -> None:
    described = {"format": 1, "layers": rows, "notes": list(notes), **more}
    # JSON has no NaN or infinity, which vendors' tables do have.
    finite = json.loads(json.dumps(described), parse_constant=lambda _: None)
    Path(out, LAYERS_FILE).write_text(json.dumps(finite))
