"""Reads Rockchip's table of operators, which the compiler logs and the runtime gives with measured times."""

from __future__ import annotations

import re
from dataclasses import dataclass

from layers import CPU, Operator

NPU = "NPU"
# In a converted model's folder: the user's nodes behind each row's name.
NODES_FILE = "simulator/nodes.json"
PRECISIONS = {"INT8": "int8", "UINT8": "int8", "INT16": "int16", "FLOAT16": "fp16", "FLOAT": "fp32", "FLOAT32": "fp32"}
HEADING = re.compile(r"\bID +OpType +DataType +Target .*")
ROW = re.compile(r"^(?:D RKNN: \S+ )?\d+ +(\S+) +(\S+) +(NPU|CPU|GPU) +(.*)", re.MULTILINE)
# The runtime's time follows three counts of cycles.
TIME = re.compile(r" \d+[/ ]+\d+[/ ]+\d+ +(\d+)")
# Such as `Conv:/model.0/Conv`. An operator that the compiler adds may have none. `Up:` belongs to the cores' workload.
FULL_NAME = re.compile(r" (?!Up:)[A-Za-z]\w*:(.*)")


@dataclass
class Row:
    name: str
    # With what is fused into it, such as `ConvAddRelu`.
    op: str
    # That of its input.
    precision: str | None
    device: str
    ms: float | None


def tables(text: str) -> list[list[Row]]:
    headings = HEADING.findall(text)
    bodies = HEADING.split(text)[1:]
    return [
        [row_of(found, is_timed="Time(us)" in heading) for found in ROW.finditer(body)]
        for heading, body in zip(headings, bodies, strict=True)
    ]


def row_of(found: re.Match[str], is_timed: bool) -> Row:
    op, data_type, device, rest = found.groups()
    name, time = FULL_NAME.search(rest), TIME.search(rest)
    return Row(
        name=name[1].strip() if name else "",
        op=op,
        precision=PRECISIONS.get(data_type),
        device=device,
        ms=int(time[1]) / 1000 if time and is_timed else None,
    )


def operators_of(rows: list[Row], nodes: dict[str, list[str]]) -> list[Operator]:
    """`nodes` has the user's nodes behind each row's name. Every unbroken stretch on the NPU is a subgraph."""
    operators = []
    subgraph, device = -1, CPU
    for row in rows:
        subgraph += row.device == NPU and device != NPU
        device = row.device
        own = nodes.get(row.name, []) if row.op not in ("InputOperator", "OutputOperator") else []
        operators.append(
            Operator(
                name=row.name or row.op,
                op=row.op,
                nodes=own,
                is_added=not own,
                device=device,
                precision=row.precision,
                subgraph=subgraph if device == NPU else None,
                ms=row.ms,
            )
        )
    return operators
