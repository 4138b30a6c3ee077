"""read_trace.py TRACE CONVERTED OUT: writes the times of ncnn's layers under the names of the user's nodes."""

import json
import statistics
import sys
from pathlib import Path

from layers import CPU, Network, Operator
from origins import Walk
from param import Layer
from run_ncnn import BLOBS

NOTE = "pnnx keeps no names, so ncnn's layers are matched to the model's nodes by their kind and their place"


def precision_of(layer: Layer) -> str:
    is_scaled = layer.is_calibrated and layer.number("8")
    has_int8_weights = layer.kind in ("Gemm", "MultiHeadAttention", "Embed") and layer.number("18")
    return "int8" if is_scaled or has_int8_weights else "fp32"


def main() -> None:
    trace, converted, out = sys.argv[1:]
    network = Network()
    times = json.loads(Path(trace, "trace.json").read_bytes())
    inputs = json.loads(Path(converted, BLOBS).read_bytes())["inputs"]
    walk = Walk(network, {described["blob"]: name for name, described in inputs.items()})
    layers = [Layer(line) for line in Path(converted, "model.param").read_text().splitlines()[2:]]
    operators = []
    for layer in layers:
        nodes = walk.step(layer)
        # These two compute nothing, so their time is that of the call from Python.
        if layer.kind not in ("Input", "Split"):
            operator = Operator(layer.name, layer.kind, nodes, is_added=not nodes, device=CPU)
            operator.precision, operator.ms = precision_of(layer), statistics.median(times[layer.name])
            operators.append(operator)
    network.write(out, operators, notes=[NOTE])


if __name__ == "__main__":
    main()
