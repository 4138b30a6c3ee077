"""listing.py OUT: checks that the overrides took effect, and writes layers.json from what hb_mapper left behind.

Only the log's table says where an operator runs. It cuts long names at the front, so the quantised model gives those.
"""

from __future__ import annotations

import json
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from fusions import Fusions
from layers import Network, Operator, Rounding
from thresholds import narrow_tensors

WORK = Path("work")
ROW = re.compile(r"^(\S.*?) +([BC]PU) +(?:id\((\d+)\)|--) +(\S+) .* (\S+) *$", re.MULTILINE)
LONGEST_SHOWN = 50
PRECISIONS = {"int8": "int8", "int16": "int16", "float": "fp32"}
# hb_mapper names these after the node beside which it adds them.
ADDED = {"Reshape", "Transpose", "HzQuantize", "HzDequantize", "HzRequantize", "HzPad"}
ADDED |= {"HzPreprocess", "HzSQuantizedPreprocess"}
ESTIMATES_NOTE = "The estimates add up computing, loading and storing, which can overlap."
INT16_NOTE = "On the BPU, int16 widens a layer's input. Its weights stay 8 bits wide."


def shown(name: str) -> str:
    return name if len(name) <= LONGEST_SHOWN else "..." + name[3 - LONGEST_SHOWN :]


def estimates(listed: set[str]) -> tuple[dict[str, float], dict[str, int]]:
    """Each operator's milliseconds and subgraph. A cost's share of its subgraph has more digits than the cost."""
    times: dict[str, float] = defaultdict(float)
    subgraphs = {}
    for path in WORK.glob("*_subgraph_*.json"):
        summary = json.loads(path.read_bytes())["summary"]
        for layer, *cells in summary.get("layer details", [])[1:]:
            # The parts of a fused operator have endings such as `-conv`.
            name = layer if layer in listed else layer.rpartition("-")[0]
            shares = re.findall(r"([\d.]+)% of model", " ".join(map(str, cells)))
            times[name] += sum(map(float, shares)) / 100 * summary["latency (us)"] / 1000
            subgraphs[name] = int(path.stem.rpartition("_")[2])
    return times, subgraphs


def nodes_up_to(network: Network, first: str, tensor: str, listed: set[str]) -> list[str]:
    """A node and those after it that are fused into it, going by the name of the tensor that the operator writes."""
    last = network.named(tensor)
    paths = [[last]] if last else []
    seen = set()
    while paths:
        path = paths.pop()
        if path[0].name == first:
            return [node.name for node in path]
        if path[0].name not in listed and path[0].name not in seen:
            seen.add(path[0].name)
            paths += [[network.producers[name], *path] for name in path[0].inputs if name in network.producers]
    return [first]


def operators(network: Network) -> list[Operator]:
    table = Path("hb_mapper_makertbin.log").read_text("utf-8", "replace").split("main quantized node information")[-1]
    rows = defaultdict(list)
    for name, device, subgraph, op, width in ROW.findall(table):
        rows[name, op].append((device, int(subgraph) if subgraph else None, PRECISIONS.get(width)))
    nodes = onnx.load(WORK / "model_quantized_model.onnx").graph.node
    listed = {node.name for node in nodes}
    times, subgraphs = estimates(listed)
    fusions, found = Fusions(network), []
    for node in nodes:
        operator = Operator(node.name, node.op_type, ms=times.get(node.name), is_estimated=node.name in times)
        if placed := rows[shown(node.name), node.op_type]:
            operator.device, operator.subgraph, operator.precision = placed.pop(0)
        elif node.name in subgraphs:
            operator.device, operator.subgraph = "BPU", subgraphs[node.name]
        else:
            # The table leaves out changes of layout and of type, and only those on the BPU have an estimate.
            continue
        if node.name in network.nodes:
            before = [part.name for part in fusions.before(network.nodes[node.name]) if part.name not in listed]
            operator.nodes = before + nodes_up_to(network, node.name, node.output[0], listed)
        else:
            operator.is_added = node.op_type in ADDED
        found.append(operator)
    return found


def with_raised_groups(network: Network, found: Sequence[Operator]) -> list[Operator]:
    """What was raised together with a node stays in its row, although it has become an operator of its own."""
    fusions = Fusions(network)
    owners = {one.name: node.name for one in found if not one.is_added and (node := network.named(one.name))}
    devices = {owners[one.name]: one.device for one in found if one.name in owners}
    groups: dict[str, list[str]] = {}
    for name in network.raised("int16") + network.raised("fp32"):
        parts = [part.name for part in fusions.before(network.nodes[name]) + fusions.after(network.nodes[name])]
        parts = [part for part in parts if part not in network.overrides and part not in groups]
        group = [name, *(part for part in parts if devices.get(part) == devices.get(name))]
        groups.update(dict.fromkeys(group, group))
    return [replace(one, nodes=one.nodes + groups.get(owners.get(one.name, ""), [])) for one in found]


class MappedNetwork(Network):
    def layers(self, operators: Sequence[Operator]) -> list[dict[str, Any]]:
        """Each row is led by the node under whose name hb_mapper takes an override. For a Swish that is the last."""
        rows = super().layers(with_raised_groups(self, operators))
        listed = {operator.name for operator in operators}
        for row in rows:
            names = [row["name"], *row.get("fused", [])]
            lead = min(names, key=lambda name: (name not in listed, name not in self.overrides))
            if lead != row["name"]:
                row.update(name=lead, op=self.nodes[lead].op, fused=[name for name in names if name != lead])
        return rows


def main() -> None:
    network = MappedNetwork()
    for override in network.overrides.values():
        if "on" in override:
            override["on"] = override["on"].upper()
    found = operators(network)
    network.check(found)
    tensors = narrow_tensors(network, WORK / "model_calibrated_model.onnx")
    is_symmetric = all(span and span[0] == -span[1] for span in tensors.values())
    notes = [ESTIMATES_NOTE, INT16_NOTE] if network.raised("int16") else [ESTIMATES_NOTE]
    network.write(sys.argv[1], found, Rounding(has_symmetric_activations=is_symmetric, tensors=tensors), notes)


if __name__ == "__main__":
    main()
