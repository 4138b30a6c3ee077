"""The operators that OpenVINO really runs, after it has compiled a model for a processor."""

from __future__ import annotations

import re
from typing import Any

from layers import CPU, FOLLOWERS, WITH_WEIGHTS, Network, Operator

PRECISIONS = {"u8": "int8", "i8": "int8", "f16": "fp16", "f32": "fp32"}
LAYERS = {"Convolution", "Deconvolution", "FullyConnected", "MatMul"}
# NNCF names what it adds after the node before it.
NNCFS = re.compile(r"/(fq_output|fq_input|fq_weights|nncf_smooth_quant)")


def kernels(compiled: Any) -> list[dict[str, Any]]:
    """In the order in which they run. What no input decides was computed while compiling."""
    found: dict[int, dict[str, Any]] = {}
    for one in compiled.get_runtime_model().get_ordered_ops():
        facts = {key: value.astype(str) for key, value in one.get_rt_info().items()}
        sources = (value.get_node().get_instance_id() for value in one.input_values())
        if facts["layerType"] == "Input" or any(source in found for source in sources):
            found[one.get_instance_id()] = {
                "name": one.get_friendly_name(),
                "type": facts["layerType"],
                "precision": facts["runtimePrecision"],
                "origins": facts["originalLayersNames"].split(","),
                "order": int(facts["execOrder"]),
            }
    working = (kernel for kernel in found.values() if kernel["type"] not in ("Input", "Output"))
    return sorted(working, key=lambda kernel: kernel["order"])


def operator(kernel: dict[str, Any], network: Network) -> Operator:
    nodes: list[str] = []
    for origin in kernel["origins"]:
        # A Relu is absorbed by the rounding after it, and lives on only in that one's name.
        if (node := network.named(origin)) and (not NNCFS.search(origin) or (nodes and node.op in FOLLOWERS)):
            nodes.append(node.name)
    precision = PRECISIONS.get(kernel["precision"])
    return Operator(kernel["name"], kernel["type"], nodes, is_added=not nodes, device=CPU, precision=precision)


def check_raised_layers(compiled: Any, network: Network) -> None:
    """Ends the script if the compiler has put a raised layer back into int8."""
    raised = {name for name in network.raised("fp32") if network.nodes[name].op in WITH_WEIGHTS}
    if not raised:
        return
    layers = [operator(kernel, network) for kernel in kernels(compiled) if kernel["type"] in LAYERS]
    for layer in layers:
        if layer.precision == "int8" and (undone := raised.intersection(layer.nodes)):
            asked = f"`precision: fp32` for the node `{min(undone)}`"
            raise SystemExit(f"error: {asked} did not take effect: OpenVINO compiles it to an int8 {layer.op}")
