"""read_trace.py TRACE OUT: gives each operator's median time from ONNX Runtime's profile.

The profile names no tensors, so the runner also saves the graph that ran, which depends on the board's processor.
"""

import json
import sys
from pathlib import Path
from statistics import median
from typing import Any

import listing
import onnx
from layers import Network

# As the runners make by default.
WARMUP_RUNS = 3
PRECISIONS = {"float": "fp32", "float16": "fp16"}

Event = dict[str, Any]


def events_by_node(profile: Path) -> list[list[Event]]:
    """Each node's runs, with the nodes in their order. What runs inside a loop or a branch is part of that."""
    found: dict[str, list[Event]] = {}
    events = [event for event in json.loads(profile.read_bytes()) if event["name"].endswith("_kernel_time")]
    # An event is written as it ends, so in reverse a loop comes before its body.
    body_start = float("inf")
    outermost = []
    for event in reversed(events):
        if event["ts"] <= body_start:
            outermost.append(event)
            body_start = event["ts"] if event["args"]["op_name"] in ("If", "Loop", "Scan") else float("inf")
    for event in reversed(outermost):
        found.setdefault(f"{event['args']['node_index']} {event['name']}", []).append(event)
    return list(found.values())


def precision_of(event: Event) -> str | None:
    """That of its first input which has one. Work on shapes has none."""
    types = (name for tensor in event["args"].get("input_type_shape", []) for name in tensor)
    return next((PRECISIONS[name] for name in types if name in PRECISIONS), None)


def main() -> None:
    trace, out = map(Path, sys.argv[1:])
    profiles = list(trace.glob("profile*.json"))
    if len(profiles) != 1:
        sys.exit("error: ONNX Runtime wrote no profile")
    graph = onnx.load(trace / "graph.onnx", load_external_data=False).graph
    names = {node.name for node in graph.node}
    runs: dict[tuple[str, str], list[list[Event]]] = {}
    for events in events_by_node(profiles[0]):
        name = events[0]["name"].removesuffix("_kernel_time")
        # The profile makes up a name for a node that has none.
        runs.setdefault((name if name in names else "", events[0]["args"]["op_name"]), []).append(events)

    network = Network()
    operators = listing.operators(graph, network)
    for node, operator in zip(graph.node, operators, strict=True):
        # Nodes without names are told apart by their order, which the saved graph keeps.
        if waiting := runs.get((node.name, node.op_type)):
            events = waiting.pop(0)
            operator.ms = median(event["dur"] for event in events[WARMUP_RUNS:] or events) / 1000
            if operator.precision != "int8":
                operator.precision = precision_of(events[0])
    listing.write(out, network, operators)


if __name__ == "__main__":
    main()
