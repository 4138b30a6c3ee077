"""build.py convert|simulate|analyse MODEL INPUT_JSON OUT OPTION...: builds a .rknn, runs it, or compares its tensors.

Rockchip's simulator cannot load a saved model, so the last two build it again. With raised nodes they do so from the
calibrated files that `convert` kept.
"""

from __future__ import annotations

import argparse
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from graph import Graph
from interchange import Array, Input, Samples, write_outputs
from layers import Network, Rounding
from table import NODES_FILE, operators_of
from toolkit import as_input, build_hybrid, build_plain, graph_of, loaded, logged, logged_rows, must, prepare_hybrid

KEPT = "simulator"
# `[Relu] relu7.out  0.91 | 3.2  0.98 | 1.1`: the cosine and the distance, accumulated and then of this layer alone.
ANALYSED = re.compile(r"^\[\w+\] (.+?) +(-?[\d.]+) \| \S+ +(-?[\d.]+) \|", re.MULTILINE)


class Job(argparse.Namespace):
    model: str
    input: Input
    out: Path
    target: str
    method: str
    calibration: str | None
    converted: Path
    samples: str

    def build(self, kept: Path, is_verbose: bool) -> Any:
        """Only the verbose log says where each operator runs."""
        if any(kept.glob("hybrid.*")):
            return build_hybrid(kept, is_verbose)
        return build_plain(loaded(self.model, self.input, self.target, self.method, is_verbose), self.calibration)


def rounding_of(rknn: Any, graph: Graph) -> Rounding:
    tensors: dict[str, list[float] | None] = {}
    for name, found in rknn.rknn_base.quantizer.quant_tab.items():
        own = graph.user_tensor(name)
        # The tensor before one of these has the range of the one behind it, and is never stored.
        is_fused = any(reader.op in ("Relu", "Clip") for reader in graph.consumers[name])
        if own and found["dtype"] == "int8" and not is_fused:
            tensors[own] = [float(np.min(found["min"])), float(np.max(found["max"]))]
    return Rounding(has_symmetric_weights=False, tensors=tensors)


def convert(job: Job) -> None:
    network, kept = Network(), job.out / KEPT
    kept.mkdir()
    if job.calibration and network.raised("fp16"):
        rknn = loaded(job.model, job.input, job.target, job.method, is_verbose=False)
        prepare_hybrid(rknn, job.calibration, network, kept)
    with logged(is_shown=True):
        rknn = job.build(kept, is_verbose=True)
    must("export_rknn", rknn.export_rknn(str(job.out / "model.rknn")))
    rows = logged_rows()
    if network.overrides and not rows:
        raise SystemExit("error: rknn-toolkit2 logged no table of operators, so `nodes` cannot be checked")
    graph = graph_of(rknn, network, rows)
    nodes = graph.user_nodes()
    (job.out / NODES_FILE).write_text(json.dumps(nodes))
    operators = operators_of(rows, nodes)
    network.check(operators)
    network.write(job.out, operators, rounding_of(rknn, graph) if job.calibration else None)


def simulate(job: Job) -> None:
    rknn = job.build(job.converted / KEPT, is_verbose=False)
    must("init_runtime", rknn.init_runtime())

    def run(sample: Array) -> list[Array]:
        outputs: list[Array] = rknn.inference(inputs=[as_input(job.input, sample)], data_format=["nchw"])
        must("inference", 0 if outputs else -1)
        return outputs

    write_outputs(job.out, map(run, Samples(job.samples)))


def analyse(job: Job) -> None:
    """The toolkit writes every tensor as text, twice, so it gets only the first sample."""
    network = Network()
    with logged(is_shown=True):
        rknn = job.build(job.converted / KEPT, is_verbose=True)
    rows = logged_rows()
    graph = graph_of(rknn, network, rows)
    np.save("analysed.npy", as_input(job.input, Samples(job.samples)[0]))
    must("accuracy_analysis", rknn.accuracy_analysis(["analysed.npy"], "snapshot"))
    table = Path("snapshot/error_analysis.txt").read_text()
    cosines = {name: (float(entire), float(alone)) for name, entire, alone in ANALYSED.findall(table)}
    operators = operators_of(rows, graph.user_nodes())
    for row, operator in zip(rows, operators, strict=True):
        found = [cosines[name] for node in graph.parts[row.name] for name in node.outputs if name in cosines]
        if found and not operator.is_added:
            operator.figures = {"cosine alone": min(alone for _, alone in found), "cosine so far": found[-1][0]}
    network.write(job.out, operators, notes=["rknn-toolkit2's cosines are for one sample."])


def main() -> None:
    actions = {action.__name__: action for action in (convert, simulate, analyse)}
    parser = argparse.ArgumentParser()
    parser.add_argument("action", choices=actions)
    parser.add_argument("model")
    parser.add_argument("input", type=lambda text: Input(json.loads(text)))
    parser.add_argument("out", type=Path)
    parser.add_argument("--converted", type=Path)
    for name in ("--target", "--method", "--calibration", "--samples"):
        parser.add_argument(name)
    job = parser.parse_args(namespace=Job())
    actions[job.action](job)


if __name__ == "__main__":
    main()
