"""quantise_ncnn.py FLOAT CALIBRATION OUT: makes convolutions and dense layers int8.

ncnn's own tools for this are in neither its wheel nor its source package. Weights get one scale for each output
channel, and a layer's input the one scale with the least squared error on the calibration set. Between layers the
data stays float.
"""

import ctypes
import io
import sys
from dataclasses import dataclass
from pathlib import Path

import ncnn
import numpy as np
from interchange import Array, Samples
from run_ncnn import extract, open_net

MAGIC, INT8_TAG, BINS = "7767517", 0x000D4B38, 2048
# For each layer type, the keys of: how many weight scales it has and how many weights.
KEYS = {"Convolution": ("0", "6"), "ConvolutionDepthWise": ("7", "6"), "InnerProduct": ("0", "2")}


@dataclass
class Layer:
    line: str

    def __post_init__(self) -> None:
        self.kind, self.name, inputs, outputs, *rest = self.line.split()
        ends = int(inputs) + int(outputs)
        self.inputs, self.outputs = rest[: int(inputs)], rest[int(inputs) : ends]
        self.params = dict(param.split("=", 1) for param in rest[ends:])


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


def input_scales(folder: str, samples: Samples, blobs: list[str]) -> dict[str, float]:
    net = open_net(folder, threads=1)

    def magnitudes(sample: Array) -> list[Array]:
        return [np.abs(values) for values in extract(net, samples.input.normalised(sample), blobs)]

    highest = np.max([[values.max() for values in magnitudes(sample)] for sample in samples], axis=0)
    for blob, high in zip(blobs, highest, strict=True):
        if not 0 < high < np.inf:
            raise SystemExit(f"error: blob {blob} reaches {high} on the calibration set, so it has no scale")
    counts = np.zeros((len(blobs), BINS))
    for sample in samples:
        for index, values in enumerate(magnitudes(sample)):
            counts[index] += np.histogram(values[values > 0], BINS, (0, highest[index]))[0]
    centres, limits = (np.arange(BINS) + 0.5) / BINS, np.linspace(0.1, 1, 91)[:, None]
    errors = np.where(centres > limits, (centres - limits) ** 2, (limits / 127) ** 2 / 12)
    best = limits[(counts @ errors.T).argmin(axis=1), 0] * highest
    return dict(zip(blobs, (127 / best).tolist(), strict=True))


def quantised(layer: Layer, stored: bytes, input_scale: float) -> bytes:
    """`stored` is a tag of four bytes, the float weights, and perhaps the bias."""
    groups, count = (int(layer.params.get(key, 1)) for key in KEYS[layer.kind])
    weights = np.frombuffer(stored, "<f4", count, offset=4).reshape(groups, -1)
    highest = np.abs(weights).max(axis=1)
    scales = 127 / np.where(highest > 1e-20, highest, 1)
    rounded = np.round(weights * scales[:, None]).astype(np.int8).tobytes()
    ending = np.append(scales, input_scale).astype("<f4").tobytes()
    return b"".join([INT8_TAG.to_bytes(4, "little"), rounded, bytes(-count % 4), stored[4 + 4 * count :], ending])


def main() -> None:
    source, calibration, out = sys.argv[1:]
    magic, counts, *lines = Path(source, "model.param").read_text().splitlines()
    layers, stream = [Layer(line) for line in lines], io.BytesIO(Path(source, "model.bin").read_bytes())
    # A second input carries weights that are computed at run time.
    chosen = [layer for layer in layers if layer.kind in KEYS and len(layer.inputs) == 1]
    if not chosen:
        sys.exit("error: this model has no convolution or dense layer to quantise")
    scales = input_scales(source, Samples(calibration), [layer.inputs[0] for layer in chosen])
    with Path(out, "model.bin").open("wb") as file:
        for layer in layers:
            stored = own_weights(layer, stream)
            file.write(quantised(layer, stored, scales[layer.inputs[0]]) if layer in chosen else stored)
    lines = [layer.line + (" 8=1" if layer in chosen else "") for layer in layers]
    Path(out, "model.param").write_text("\n".join([magic, counts, *lines, ""]))


if __name__ == "__main__":
    main()
