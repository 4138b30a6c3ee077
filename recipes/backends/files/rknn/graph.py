"""Ties the toolkit's rewritten graph to the user's nodes on one side, and to the rows of its table on the other.

The toolkit names what it makes after its inputs as often as after itself, so a node's name says little. Its tensors
keep the user's names, with suffixes.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from layers import Network, Node
from table import Row

CONVERSION = "exDataConvert"
# These only move values.
LAYOUT = {"Reshape", "Transpose", "Split", "Slice", "Concat", "Pad"}
# What the toolkit puts behind a tensor's name when it changes only its type or its shape.
SUFFIXES = re.compile(r"(?:_+int8|_+float16|[-_]rs|_mm)+$")


class Graph:
    def __init__(self, network: Network, rewritten: Any, rows: list[Row]) -> None:
        """`rewritten` is an ONNX graph."""
        self.network = network
        self.nodes = [Node(one.name, one.op_type, list(one.input), list(one.output)) for one in rewritten.node]
        self.producers = {output: node for node in self.nodes for output in node.outputs}
        self.consumers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for tensor in node.inputs:
                self.consumers[tensor].append(node)
        constants = {constant.name for constant in rewritten.initializer}
        self.inputs = {one.name for one in rewritten.input} - constants
        # By a row's name, the rewritten nodes that it computes.
        self.parts = self._parts(rows)

    def user_tensor(self, name: str) -> str | None:
        """The user's tensor that has the same values as this one."""
        names = (name, SUFFIXES.sub("", name))
        return next((one for one in names if one in self.network.producers or one in self.inputs), None)

    def user_nodes(self) -> dict[str, list[str]]:
        """By a row's name, the user's nodes that it computes. There are none for the toolkit's own work."""
        last = self._last_user_nodes()
        ends = {name for name in last.values() if name}
        unclaimed = self._computed_at_run_time() - ends
        regions = {name: self._region(name, unclaimed) for name in self.network.nodes if name in ends}

        def region_of(node: Node) -> list[str]:
            end = last[node.name]
            is_added = node.op in LAYOUT and any(last[source.name] == end for source in self._sources(node))
            return [] if end is None or is_added or node.op == CONVERSION else regions[end]

        return {row: [name for node in parts for name in region_of(node)] for row, parts in self.parts.items()}

    def float_tensors(self, raised: Iterable[str]) -> list[str]:
        """What hybrid quantisation must be told, for these nodes of the user's to run in fp16.

        A node is in float if its outputs are listed. So are those of all that is fused with it, which would otherwise
        be split off, and of what only moves values between two such nodes.
        """
        wanted = set(raised)
        rows = [row for row, nodes in self.user_nodes().items() if wanted.intersection(nodes)]
        floats = {node.name for row in rows for node in self.parts[row]}
        fed = set(floats)
        for node in self.nodes:
            sources = self._sources(node)
            if node.op in LAYOUT and sources and all(source.name in fed for source in sources):
                fed.add(node.name)
        for node in reversed(self.nodes):
            readers = [reader for tensor in node.outputs for reader in self.consumers[tensor]]
            if node.name in fed and all(reader.name in floats or reader.op == CONVERSION for reader in readers):
                floats.add(node.name)
        return [tensor for node in self.nodes if node.name in floats for tensor in node.outputs]

    def _sources(self, node: Node) -> list[Node]:
        return [self.producers[tensor] for tensor in node.inputs if tensor in self.producers]

    def _parts(self, rows: list[Row]) -> dict[str, list[Node]]:
        """A node without a row was fused into the last to run of those that feed it."""
        by_name = {node.name: node for node in self.nodes}
        owners: dict[str, int] = {}
        for place, row in enumerate(rows):
            # `conv2_ConvAddRelu` is the node `conv2`.
            name = row.name
            while name and name not in by_name:
                name = name.rpartition("_")[0]
            if name and row.op not in ("InputOperator", "OutputOperator", CONVERSION):
                owners.setdefault(name, place)
        parts: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            places = [owners[source.name] for source in self._sources(node) if source.name in owners]
            if node.name not in owners and node.op != CONVERSION and places:
                owners[node.name] = max(places)
            if node.name in owners:
                parts[rows[owners[node.name]].name].append(node)
        return parts

    def _last_user_nodes(self) -> dict[str, str | None]:
        """For each rewritten node, the last of the user's nodes that it helps to compute."""
        last: dict[str, str | None] = {}
        # The nodes at or behind the tensor after which they are named.
        finished = set()
        borrowers = []
        for node in self.nodes:
            found = self.network.named(node.outputs[0]) or self.network.named(node.name)
            end = last[node.name] = found.name if found else None
            if self.user_tensor(node.outputs[0]):
                finished.add(node.name)
            elif end is None or any(one.name in finished and last[one.name] == end for one in self._sources(node)):
                finished.add(node.name)
                if node.op not in (*LAYOUT, CONVERSION):
                    borrowers.append(node)
        # One that computes and is named after its input is a piece of what follows, as when a Concat and a Conv become
        # a Conv for each input and an Add.
        for node in reversed(borrowers):
            reader = node
            while readers := self.consumers[reader.outputs[0]]:
                reader = readers[0]
                if last[reader.name] != last[node.name]:
                    break
            last[node.name] = last[reader.name]
        return last

    def _computed_at_run_time(self) -> set[str]:
        """The user's nodes, but for those that are folded into constants."""
        tensors, names = set(self.inputs), set()
        for node in self.network.nodes.values():
            if node.op not in ("Shape", "Size") and tensors.intersection(node.inputs):
                tensors.update(node.outputs)
                names.add(node.name)
        return names

    def _region(self, end: str, unclaimed: set[str]) -> list[str]:
        """This node, and those before it of which the toolkit has left no tensor. They are taken out of `unclaimed`."""
        region = [end]
        for name in region:
            for tensor in self.network.nodes[name].inputs:
                source = self.network.producers.get(tensor)
                if source and source.name in unclaimed:
                    unclaimed.remove(source.name)
                    region.append(source.name)
        return region
