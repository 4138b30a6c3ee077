"""analyse.py TABLE OUT: writes the figures of Pulsar2's precision table, for which each layer got its float input."""

from __future__ import annotations

import re
import sys
from pathlib import Path

from layers import Network, Operator

# By the table's headings. Earlier versions call the cosine a distance.
FIGURES = {"Cosin": "cosine alone", "Cosin Distance": "cosine alone", "MSE": "MSE alone"}
NUMBER = re.compile(r"-?\d+(\.\d+)?(e[+-]?\d+)?")
ADDED = {"AxQuantizeLinear", "AxDequantizeLinear", "AxRequantizeLinear"}


def rows(table: str) -> list[dict[str, str]]:
    """A rule ends each row, and a long cell runs over several lines."""
    blocks: list[list[list[str]]] = [[]]
    for line in map(str.strip, table.splitlines()):
        if line.startswith(("┃", "│")):
            blocks[-1].append([cell.strip() for cell in line[1:-1].split(line[0])])
        elif blocks[-1]:
            blocks.append([])
    joined = [["".join(cell) for cell in zip(*block)] for block in blocks if block]  # noqa: B905 (Python 3.8)
    return [dict(zip(joined[0], cells)) for cells in joined[1:]]  # noqa: B905 (Python 3.8)


def figures(row: dict[str, str]) -> dict[str, float]:
    numbers = {name: NUMBER.fullmatch(row[heading]) for heading, name in FIGURES.items() if heading in row}
    return {name: float(number[0]) for name, number in numbers.items() if number}


def main() -> None:
    table, out = sys.argv[1:]
    found = [
        Operator(row["Operator"], row["Type"], [row["Operator"]], [row["Output Tensor"]], figures=figures(row))
        for row in rows(Path(table).read_text("utf-8"))
        if row["Type"] not in ADDED
    ]
    Network().write(out, found, notes=[] if found else ["Pulsar2 wrote no precision table."])


if __name__ == "__main__":
    main()
