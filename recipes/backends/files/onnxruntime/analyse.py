"""analyse.py FLOAT CONVERTED SAMPLES OUT: the signal-to-noise ratio of each tensor that a QDQ model rounds.

These are the figures of ONNX Runtime's `qdq_loss_debug`, which itself would hold every tensor of every sample in memory,
and count what a Relu cuts off as noise.
Both folders are written to.
"""

import sys
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import listing
import numpy as np
import onnx
import onnxruntime
import origins
from harness import explained
from interchange import Array, Samples
from layers import Network, write_layers

MAX_SAMPLES = 8
# Against the same tensor just before it is rounded, and against the float model's.
LOCAL, ACCUMULATED = "SNR dB alone", "SNR dB so far"


def rounded_tensors(converted: Path, network: Network) -> dict[str, tuple[str, str]]:
    """Each of the user's tensors that is rounded, with its names before and after that."""
    nodes = onnx.load(converted, load_external_data=False).graph.node
    before = {node.output[0]: node.input[0] for node in nodes if node.op_type == "QuantizeLinear"}
    found = {}
    for node in nodes:
        if node.op_type == "DequantizeLinear" and node.input[0] in before:
            name = origins.user_tensor(before[node.input[0]], set(network.producers))
            if name is not None:
                found[name] = (before[node.input[0]], node.output[0])
    return found


def showing(path: Path, tensors: Iterable[str]) -> onnxruntime.InferenceSession:
    """A session that also gives these tensors, and fuses nothing."""
    model = onnx.load(path, load_external_data=False)
    for name in sorted(set(tensors) - {output.name for output in model.graph.output}):
        model.graph.output.add().name = name
    onnx.save(model, path.with_name("showing.onnx"))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path.with_name("showing.onnx"), options, ["CPUExecutionProvider"])


def powers(signal: Array, rounded: Array) -> Array:
    """That of the signal, and that of the noise. Where a size depends on the data, they cannot always be compared."""
    if signal.shape != rounded.shape:
        return np.zeros(2)
    return np.array([np.square(values, dtype=np.float64).sum() for values in (signal, signal - rounded)])


def activated(values: Array, op: str, wanted: Array) -> Array:
    """The quantiser drops a Relu or a Clip and lets the rounding's range do its work. What that cuts off is no noise."""
    if op == "Relu":
        return np.maximum(values, 0)
    if op == "Clip" and wanted.size:
        return np.clip(values, wanted.min(), wanted.max())
    return values


def figures(
    original: Path, converted: Path, network: Network, tensors: dict[str, tuple[str, str]], samples: Samples
) -> dict[str, dict[str, float]]:
    names = [name for pair in tensors.values() for name in pair]
    in_float, in_int8 = showing(original, tensors), showing(converted, names)
    sums = {name: {LOCAL: np.zeros(2), ACCUMULATED: np.zeros(2)} for name in tensors}
    for feed in islice(samples.feeds(), MAX_SAMPLES):
        got = dict(zip(names, in_int8.run(names, feed), strict=True))
        for (name, (before, after)), wanted in zip(tensors.items(), in_float.run(list(tensors), feed), strict=True):
            sums[name][LOCAL] += powers(activated(got[before], network.producers[name].op, wanted), got[after])
            sums[name][ACCUMULATED] += powers(wanted, got[after])
    # A tensor that was on the same steps already has no noise of its own, and so no ratio.
    return {
        name: {heading: float(10 * np.log10(both[0] / both[1])) for heading, both in sum_of.items() if both.all()}
        for name, sum_of in sums.items()
    }


def main() -> None:
    original, converted = (Path(folder, "model.onnx") for folder in sys.argv[1:3])
    samples, out = sys.argv[3:]
    network = Network()
    tensors = rounded_tensors(converted, network)
    if not tensors:
        write_layers(out, [], [])
        return
    with explained("ONNX Runtime cannot compare the models"):
        found = figures(original, converted, network, tensors, Samples(samples))
        operators = listing.operators(listing.as_loaded(converted), network)
    for operator in operators:
        for node in operator.nodes:
            for name in network.nodes[node].outputs:
                operator.figures |= found.get(name, {})
    listing.write(Path(out), network, operators)


if __name__ == "__main__":
    main()
