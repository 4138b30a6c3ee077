"""read_trace.py TRACE CONVERTED OUT: each operator's median time, from the runtime's table of every run."""

import json
import statistics
import sys
from pathlib import Path

from layers import Network
from table import NODES_FILE, operators_of, tables

WARMUP_RUNS = 5


def main() -> None:
    trace, converted, out = map(Path, sys.argv[1:])
    runs = tables((trace / "runs.txt").read_text(errors="replace"))[WARMUP_RUNS:]
    if not runs or not runs[0] or any(row.ms is None for rows in runs for row in rows):
        sys.exit("error: librknnrt gave no table of operators with their times")
    for same in zip(*runs, strict=True):
        same[0].ms = statistics.median(row.ms or 0 for row in same)
    nodes = json.loads((converted / NODES_FILE).read_bytes())
    Network().write(out, operators_of(runs[0], nodes), notes=["librknnrt runs slower while it times each operator."])


if __name__ == "__main__":
    main()
