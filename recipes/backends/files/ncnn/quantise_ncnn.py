"""quantise_ncnn.py FLOAT CALIBRATION OUT: makes a model's weights int8, in the forms that ncnn's own tools write.

Those tools are in neither its wheel nor its source package. A convolution or dense layer gets a scale for each output
channel, and for its input the one scale with the least squared error on the calibration set. Matrix products and
attention scale their inputs as they run. Between layers the data stays float.
"""

import ctypes
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ncnn
import numpy as np
from harness import explained
from interchange import Array, Samples
from param import CALIBRATED, Layer
from quantised import Weights, print_share
from run_ncnn import Model

MAGIC = "7767517"
# What comes before int8 weights in the file. Before float ones there are four zeros.
INT8_TAG = 0x000D4B38
BINS = 2048
# The other layers that have weights start with one of these. A `MemoryData` holds those of a layer that it feeds.
WEIGHTED = ("Convolution", "Deconvolution", "Gemm", "MatMul", "Einsum", "LSTM", "GRU", "RNN")


class Reader(ncnn.DataReader):  # type: ignore[misc]
    """Lets ncnn read from a Python stream."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__()
        self.stream = stream
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        self.address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))

    def read(self, buffer: object, size: int) -> int:
        data = self.stream.read(size)
        ctypes.memmove(self.address(buffer, None), data, len(data))
        return len(data)


def own_weights(layer: Layer, stream: io.BytesIO) -> bytes:
    """The next bytes of the weights file, as many as are this layer's. Only ncnn knows that for every layer type."""
    net, start = ncnn.Net(), stream.tell()
    lines = [*(f"Input {blob} 0 1 {blob}" for blob in layer.inputs), layer.line]
    net.load_param_mem("\n".join([MAGIC, f"{len(lines)} {len(layer.inputs) + len(layer.outputs)}", *lines, ""]))
    if net.load_model(Reader(stream)) != 0:
        raise SystemExit(f"error: cannot read the weights of layer {layer.name}")
    return bytes(stream.getbuffer()[start : stream.tell()])


def input_scales(folder: str, samples: Samples, layers: list[Layer]) -> dict[str, float]:
    """For each of these layers, by its name."""
    if not layers:
        return {}
    model = Model(folder, threads=1)
    run = model.runner({layer.inputs[0]: None for layer in layers}, keep_all=True)

    def magnitudes(feed: dict[str, Array]) -> list[Array]:
        mats = [model.as_mat(name, tensor) for name, tensor in feed.items()]
        blobs: Sequence[Any] = run(*mats)
        return [np.abs(mat.numpy(batch_index=0) if mat.n > 1 else mat) for mat in blobs]

    highest = np.max([[values.max() for values in magnitudes(feed)] for feed in samples.feeds()], axis=0)
    for layer, high in zip(layers, highest, strict=True):
        if not 0 < high < np.inf:
            sys.exit(f"error: the input of {layer.name} reaches {high} on the calibration set, so it has no scale")
    counts = np.zeros((len(layers), BINS))
    for feed in samples.feeds():
        for index, values in enumerate(magnitudes(feed)):
            counts[index] += np.histogram(values[values > 0], BINS, (0, highest[index]))[0]
    centres = (np.arange(BINS) + 0.5) / BINS
    limits = np.linspace(0.1, 1, 91)[:, None]
    errors = np.where(centres > limits, (centres - limits) ** 2, (limits / 127) ** 2 / 12)
    best = limits[(counts @ errors.T).argmin(axis=1), 0] * highest
    return {layer.name: 127 / limit for layer, limit in zip(layers, best.tolist(), strict=True)}


class Rewriter:
    """Goes through one layer's part of the weights file, and rounds its matrices. Their scales follow at the end."""

    def __init__(self, stored: bytes) -> None:
        self.source = io.BytesIO(stored)
        self.parts: list[bytes] = []
        self.scales: list[float] = []
        self.rounded_values = 0

    def round(self, count: int, groups: int) -> None:
        """The next `count` weights, with a scale for each of so many equal runs of them."""
        weights = np.frombuffer(self.source.read(4 + 4 * count), "<f4", offset=4).reshape(groups, -1)
        highest = np.abs(weights).max(axis=1)
        scales = 127 / np.where(highest > 1e-20, highest, 1)
        rounded = np.round(weights * scales[:, None]).astype(np.int8)
        self.parts += [INT8_TAG.to_bytes(4, "little"), rounded.tobytes(), bytes(-count % 4)]
        self.scales += scales.tolist()
        self.rounded_values += count

    def keep(self, count: int) -> None:
        self.parts.append(self.source.read(4 * count))

    def finish(self) -> bytes:
        """What was not read, such as a bias, stays as it is."""
        return b"".join([*self.parts, self.source.read(), np.array(self.scales, "<f4").tobytes()])


def quantise(layer: Layer, weights: Rewriter, input_scale: float | None) -> str:
    """Rounds the layer's weights if ncnn can run it so, and gives the parameter to add to its line."""
    if input_scale is not None:
        groups, count = (layer.number(key, 1) for key in CALIBRATED[layer.kind])
        weights.round(count, groups)
        weights.scales.append(input_scale)
        return " 8=1"
    if layer.kind == "Embed":
        weights.round(layer.number("3"), groups=1)
    elif layer.kind == "Gemm" and layer.number("5") and not layer.number("4"):
        # The second matrix is constant: N by K, with one scale.
        weights.round(layer.number("8") * layer.number("9"), groups=1)
    elif layer.kind == "Gemm" and layer.number("4") and not layer.number("5") and not layer.number("2"):
        # The first is: M by K and not transposed, with a scale for each row.
        weights.round(layer.number("7") * layer.number("9"), groups=layer.number("7"))
    elif layer.kind == "MultiHeadAttention":
        width, query_weights = layer.number("0"), layer.number("2")
        for count in (query_weights, width * layer.number("3", width), width * layer.number("4", width)):
            weights.round(count, groups=width)
            weights.keep(width)
        weights.round(query_weights, groups=1)
    else:
        return ""
    return " 18=2"


def has_weights(layer: Layer, layers: list[Layer]) -> bool:
    if layer.kind not in ("MemoryData", "Split"):
        return layer.kind.startswith(WEIGHTED)
    return any(has_weights(user, layers) for user in layers if set(user.inputs).intersection(layer.outputs))


def main() -> None:
    source, calibration, out = sys.argv[1:]
    magic, counts, *lines = Path(source, "model.param").read_text().splitlines()
    layers = [Layer(line) for line in lines]
    stream = io.BytesIO(Path(source, "model.bin").read_bytes())
    with explained("calibration failed"):
        scales = input_scales(source, Samples(calibration), [layer for layer in layers if layer.is_calibrated])
    written = [magic, counts]
    tally = []
    with Path(out, "model.bin").open("wb") as file:
        for layer in layers:
            stored = own_weights(layer, stream)
            weights = Rewriter(stored)
            written.append(layer.line + quantise(layer, weights, scales.get(layer.name)))
            file.write(weights.finish())
            if weights.rounded_values:
                tally.append(Weights(layer.name, layer.kind, weights.rounded_values, is_quantised=True))
            elif stored and has_weights(layer, layers):
                tally.append(Weights(layer.name, layer.kind, len(stored) // 4, is_quantised=False))
    Path(out, "model.param").write_text("\n".join([*written, ""]))
    print_share(tally)
    if not any(one.is_quantised for one in tally):
        sys.exit("error: ncnn has int8 for no layer of this model, so all its weights would stay in float")


if __name__ == "__main__":
    main()
