"""read_trace.py TRACE OUT: writes the kernels of `trace.json` as the user's layers."""

import json
import statistics
import sys
from dataclasses import replace
from pathlib import Path

import compiled
from layers import Network

NOTE = "OpenVINO counts whole microseconds, and rounds each layer's time down"


def main() -> None:
    trace, out = sys.argv[1:]
    network = Network()
    kernels = json.loads(Path(trace, "trace.json").read_bytes())
    operators = [replace(compiled.operator(one, network), ms=statistics.median(one["ms"])) for one in kernels]
    network.write(out, operators, notes=[NOTE])


if __name__ == "__main__":
    main()
