"""listing.py OUT: checks that the overrides took effect, and writes layers.json from Pulsar2's quant_axmodel.json.

That file has each operator's tensors, the inputs first. `layer_configs` widens the inputs, so they give its precision.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from layers import Network, Operator, Rounding

CONFIGS = Path("work/quant/quant_axmodel.json")
TABLE = Path("work/quant/debug/precision_analysis_table.txt")
PRECISIONS = {8: "int8", 16: "int16", 32: "fp32"}
# The states of weights, biases and shapes.
CONSTANT = {"BAKED", "PASSIVE_BAKED", "SOI"}
# These keep the type of their input, whatever `layer_configs` says.
PASSIVE = {"Reshape", "Transpose"}


def operators(network: Network, configs: dict[str, dict[str, Any]]) -> list[Operator]:
    found = []
    for name, tensors in configs.items():
        first: dict[str, Any] = next((one for one in tensors.values() if one.get("state") not in CONSTANT), {})
        is_float = first.get("state") == "FP32"
        op = network.nodes[name].op if name in network.nodes else name.rpartition(".")[2]
        if is_float and op in ("Relu", "Clip"):
            # Its input is not rounded, as it is fused into the operator before it.
            continue
        precision = None if op in PASSIVE else "fp32" if is_float else PRECISIONS.get(first.get("bit_width", 0))
        found.append(Operator(name, op, nodes=[name], outputs=list(tensors)[-1:], precision=precision))
    return found


def main() -> None:
    network, out = Network(), Path(sys.argv[1])
    configs = json.loads(CONFIGS.read_bytes()).get("tensor_configs", {}) if CONFIGS.exists() else {}
    notes = [] if configs else [f"Pulsar2 listed no operators in {CONFIGS.name}."]
    if not configs and network.raised("int16"):
        raise SystemExit(f"error: {notes[0]} So `precision` cannot be checked; `type: U16` asks for it unchecked.")
    found = operators(network, configs)
    network.check(found)
    network.write(out, found, Rounding(), notes)
    (out / "precision.txt").write_bytes(TABLE.read_bytes() if TABLE.exists() else b"")


if __name__ == "__main__":
    main()
