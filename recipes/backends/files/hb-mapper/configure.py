"""Writes config.yaml for `hb_mapper makertbin`, from input.yaml and the overrides of `nodes`."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

import onnx
from fusions import FUSING_PASSES, Fusions
from layers import CPU, Network

BPU = "BPU"
# hb_mapper replaces these nodes by ones with other names, which do not inherit the override.
NEW_ENDINGS = {"MaxPool": ["_SPLIT_WITH_SMALL_POOL_0"], "Div": ["_reciprocal", "_mul"]}


def with_names(path: str, network: Network) -> str:
    """A model in which nameless nodes have their first output's name, as overrides and layers.json call them."""
    model = onnx.load(path)
    if not network.name_nodes(model.graph.node):
        return path
    onnx.save(model, "named.onnx")
    return "named.onnx"


def entry(name: str, override: dict[str, Any]) -> dict[str, str]:
    """One node's `node_info`. The BPU has only integers, and the CPU only floats."""
    precision = override.get("precision")
    implied = {None: BPU, "int8": BPU, "int16": BPU, "fp32": CPU}[precision]
    device = override.get("on", implied).upper()
    if precision and device != implied:
        raise SystemExit(f"error: the node `{name}` cannot be {precision} on the {device}, only on the {implied}")
    if device == CPU:
        return {"ON": CPU}
    if precision:
        # A tensor gets the type in which it is read, so `OutputType` would only widen the next node's input.
        return {"ON": BPU, "InputType": precision}
    if "type" in override:
        return {"ON": BPU, "InputType": override["type"], "OutputType": override["type"]}
    return {"ON": BPU}


def node_info(network: Network) -> tuple[dict[str, dict[str, str]], set[str]]:
    """Each node's entry, and the passes that hb_mapper must skip."""
    fusions = Fusions(network)
    info = {name: entry(name, override) for name, override in network.overrides.items()}
    skipped = set()
    for name, override in network.overrides.items():
        node = network.nodes[name]
        if override.get("precision") in ("int16", "fp32"):
            # hb_mapper stops fusing these into a raised node, and would leave them in int8.
            for follower in fusions.after(node):
                info.setdefault(follower.name, info[name])
        if info[name]["ON"] != CPU:
            continue
        # The board's runtime lacks the fused activations on its CPU.
        for part in fusions.before(node):
            info.setdefault(part.name, info[name])
            if part.op in FUSING_PASSES:
                skipped.add(FUSING_PASSES[part.op])
    for name in list(info):
        for ending in NEW_ENDINGS.get(network.nodes[name].op, []):
            if name + ending not in network.nodes:
                info[name + ending] = info[name]
    return info, skipped


def as_yaml(settings: dict[str, Any], indent: str = "") -> str:
    """Sections may have a node's name, and a bare `ON` is a boolean, so both are quoted."""
    text = ""
    for key, value in settings.items():
        quoted = json.dumps(key, ensure_ascii=False)
        if isinstance(value, dict):
            text += f"{indent}{quoted}:\n{as_yaml(value, indent + '  ')}"
        else:
            text += f"{indent}{quoted if key == 'ON' else key}: {json.dumps(value, ensure_ascii=False)}\n"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--calibration", required=True)
    parser.add_argument("--optimize", required=True)
    parser.add_argument("--dump-calibration", action="store_true")
    arguments = parser.parse_args()
    network = Network()
    info, skipped = node_info(network)
    model: dict[str, Any] = {"onnx_model": with_names(arguments.model, network), "march": "bayes-e"}
    model |= {"working_dir": "work", "output_model_file_prefix": "model"}
    if info:
        model["node_info"] = info
    if arguments.dump_calibration:
        model["debug_mode"] = "dump_calibration_data"
    calibration = {"cal_data_dir": "calibration", "cal_data_type": "float32", "calibration_type": arguments.calibration}
    if skipped:
        calibration["optimization"] = ";".join(f"skip_{name}" for name in sorted(skipped))
    compiler = {"compile_mode": "latency", "optimize_level": arguments.optimize, "jobs": 1}
    settings = {"model_parameters": model, "calibration_parameters": calibration, "compiler_parameters": compiler}
    Path("config.yaml").write_text(as_yaml(settings) + Path("input.yaml").read_text(), "utf-8")


if __name__ == "__main__":
    main()
