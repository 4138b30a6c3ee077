"""convert.py MODEL CALIBRATION OUT OPTION...: compiles a .kmodel for the K230's KPU.

With overrides it compiles twice: to calibrate and export a quant scheme, and then from that scheme with other types.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import _nncase
import lowered
from compiler import SCHEME_FILE, Options, compiled, exported_scheme, with_computed_weights
from interchange import Samples
from layers import CPU, FOLLOWERS, Network, Operator, Rounding

TYPES = {"int16": "i16", "fp32": "f32"}


def raise_nodes(scheme: dict[str, Any], network: Network, operators: list[Operator], options: Options) -> None:
    """A layer takes the type of its weights. In float it goes to the CPU, where its input is not rounded either."""
    raised = set()
    for row in network.layers(operators):
        names = [row["name"], *row["fused"]] if not row["is_added"] else []
        for name in names:
            precision = network.overrides.get(name, {}).get("precision")
            weights = lowered.weights_of(network.nodes[row["name"]], scheme)
            if precision is None or weights is None:
                continue
            if precision == "int16" == options.activations:
                sys.exit(f"error: the KPU cannot have both `activations: int16` and weights in int16, as for `{name}`")
            if precision == "int8" and options.weights == "int16":
                weights["DataType"] = "u8"
            elif precision != "int8":
                weights["DataType"] = TYPES[precision]
                raised.update(names)
    # Elementwise work reads a tensor of int16 without rounding it. One in float would abort the compiler.
    inner = {name for name in raised if network.nodes[name].op in FOLLOWERS}
    shared = {tensor for node in network.nodes.values() if node.name not in inner for tensor in node.inputs}
    for tensor in {tensor for name in inner for tensor in network.nodes[name].inputs} - shared:
        if tensor in scheme and tensor in network.producers:
            scheme[tensor]["DataType"] = "i16"


def check_can_be_raised(network: Network, operators: list[Operator], scheme: dict[str, Any]) -> None:
    """An override that reached no layer with weights would otherwise pass for one of a node that was folded away."""
    rows = [row for row in network.layers(operators) if not row["is_added"]]
    weighted = [row for row in rows if lowered.weights_of(network.nodes[row["name"]], scheme)]
    reached = {name for row in weighted for name in (row["name"], *row["fused"])}
    for name in (name for precision in TYPES for name in network.raised(precision) if name not in reached):
        op = network.nodes[name].op
        if op not in lowered.MOVERS:
            sys.exit(f"error: nncase can raise only layers with constant weights, and not the {op} `{name}`")


def rounding_of(tensors: list[str], scheme: dict[str, Any], options: Options) -> Rounding:
    def range_of(name: str) -> list[float] | None:
        return [scheme[name]["DataRange"][0][end] for end in ("Min", "Max")] if name in scheme else None

    return Rounding(
        weight_bits=16 if options.weights == "int16" else 8,
        has_symmetric_weights=options.weights != "uint8",
        has_symmetric_activations=options.activations != "uint8",
        tensors={name: range_of(name) for name in tensors},
    )


def main() -> None:
    model, calibration, out, *given = sys.argv[1:]
    samples, options, network = Samples(calibration), Options(*given), Network()
    print(f"compiler: nncase {_nncase.__version__}", flush=True)
    notes = []
    if computed := with_computed_weights(network):
        notes.append(f"nncase can raise no layer of this model, because the weights of `{computed}` are computed.")
        if network.overrides:
            sys.exit(f"error: {notes[0]}")
    exporting = {} if computed else {"export_quant_scheme": True, "export_weight_range_by_channel": True}
    code = compiled(model, samples, options, Path("plain"), **exporting)
    scheme = exported_scheme(Path("plain"))
    listing = lowered.read(Path("plain"), network, scheme)
    check_can_be_raised(network, listing.operators, scheme)
    raise_nodes(scheme, network, listing.operators, options)
    if scheme != exported_scheme(Path("plain")):
        edited = Path(out, SCHEME_FILE)
        edited.parent.mkdir()
        edited.write_text(json.dumps({"Version": "1.0", "Outputs": list(scheme.values())}))
        code = compiled(model, samples, options, Path("raised"), quant_scheme=str(edited))
        on_kpu = {one.name for one in listing.operators if one.device != CPU} - set(network.raised("fp32"))
        listing = lowered.read(Path("raised"), network, scheme)
        if moved := [one.name for one in listing.operators if one.device == CPU and one.name in on_kpu]:
            notes.append(f"With `nodes`, nncase also moved {', '.join(moved)} to the CPU.")
            print(f"warning: {notes[-1]}")
    if b"k230".ljust(16, b"\0") not in code:
        sys.exit("error: the .kmodel has no KPU code: nncase left it all on the CPU, as it does with dynamic shapes")
    network.check(listing.operators)
    Path(out, "model.kmodel").write_bytes(code)
    # A precision is what invites `tune` to raise a layer.
    for operator in listing.operators:
        if operator.device != CPU and not any(lowered.weights_of(network.nodes[one], scheme) for one in operator.nodes):
            operator.precision = None
    network.write(out, listing.operators, rounding_of(listing.narrow_tensors, scheme, options), notes)


if __name__ == "__main__":
    main()
