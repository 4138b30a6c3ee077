"""tiny_model.py OUT: a tiny classifier and its samples, for checking that a board computes what the float model does.

A class is a smooth pattern of colours, so swapped channels or another layout give another answer, while subsampled
chroma and 8-bit arithmetic do not. The convolutions are random, and the dense layer is fitted to them. The graph keeps
to what every converter takes: opset 10, no padding, and a map of 1x1 before `Flatten`, where all layouts agree.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[Any]
SIDE, CLASSES = 32, 8
MEAN, STD = 128, 64
# The channels in and out, and the stride, of each 3x3 convolution. A pool follows the first.
CONVOLUTIONS = [(3, 8, 2), (8, 16, 2), (16, 24, 1)]
# Weights are multiples of this. So they are exact in fixed point, and the same whichever BLAS fitted them.
STEP = 1 / 128


def rounded(weights: Array) -> Array:
    return np.asarray(np.round(weights / STEP) * STEP)


def pictures(patterns: Array, count: int, generator: np.random.RandomState) -> tuple[Array, Array]:
    """Pixels with the channels first, and their classes."""
    labels = np.arange(count) % CLASSES
    coarse = patterns[labels] + generator.normal(0, 8, (count, *patterns.shape[1:]))
    knots = np.linspace(0, SIDE - 1, patterns.shape[-1])
    stretch = np.array([np.interp(np.arange(SIDE), knots, row) for row in np.eye(len(knots))])
    return np.clip(np.round(stretch.T @ coarse @ stretch), 0, 255).astype(np.uint8), labels


def windows(maps: Array, stride: int) -> Array:
    return sliding_window_view(maps, (3, 3), axis=(2, 3))[:, :, ::stride, ::stride]


def fit(pixels: Array, labels: Array, generator: np.random.RandomState) -> dict[str, Array]:
    weights: dict[str, Array] = {}
    maps = (pixels.astype(np.float64) - MEAN) / STD
    for index, (inputs, outputs, stride) in enumerate(CONVOLUTIONS):
        kernel = rounded(generator.standard_normal((outputs, inputs, 3, 3)) * (2 / (9 * inputs)) ** 0.5)
        maps = np.einsum("nihwyx,oiyx->nohw", windows(maps, stride), kernel)
        # Centred, so that no channel is always off.
        bias = rounded(-maps.mean(axis=(0, 2, 3)))
        maps = np.maximum(maps + bias[:, None, None], 0)
        if index == 0:
            maps = windows(maps, 2).max(axis=(4, 5))
        weights |= {f"kernel{index}": kernel, f"bias{index}": bias}
    features = maps.reshape(len(pixels), -1)
    centred = features - features.mean(axis=0)
    targets = 4 * (np.eye(CLASSES)[labels] - 1 / CLASSES)
    # A strong ridge keeps the weights small, and with them what they make of a rounding error.
    ridge = 0.2 * np.square(centred).sum(axis=0).mean() * np.eye(features.shape[1])
    dense = rounded(np.linalg.solve(centred.T @ centred + ridge, centred.T @ targets))
    return weights | {"dense": dense.T, "dense_bias": rounded(-features.mean(axis=0) @ dense)}


def network(weights: dict[str, Array]) -> onnx.ModelProto:
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, name: str, *constants: str, **attributes: Any) -> None:
        previous = nodes[-1].name if nodes else "image"
        nodes.append(helper.make_node(operator, [previous, *constants], [name], name, **attributes))

    window = {"kernel_shape": [3, 3], "pads": [0] * 4}
    for index, (_, _, stride) in enumerate(CONVOLUTIONS):
        constants = (f"kernel{index}", f"bias{index}")
        add("Conv", f"conv{index}", *constants, strides=[stride] * 2, dilations=[1, 1], group=1, **window)
        add("Relu", f"relu{index}")
        if index == 0:
            add("MaxPool", "pool", strides=[2, 2], **window)
    add("Flatten", "flatten", axis=1)
    add("Gemm", "logits", "dense", "dense_bias", alpha=1.0, beta=1.0, transB=1)
    graph = helper.make_graph(
        nodes,
        "board_check",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, SIDE, SIDE])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, CLASSES])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 10)], ir_version=5)
    onnx.checker.check_model(model, full_check=True)
    return model


def main() -> None:
    out = Path(sys.argv[1])
    generator = np.random.RandomState(0)
    patterns = generator.uniform(24, 232, (CLASSES, 3, 4, 4))
    onnx.save(network(fit(*pictures(patterns, 256, generator), generator)), out / "model.onnx")
    np.save(out / "calibration.npy", pictures(patterns, 32, generator)[0])
    samples, labels = pictures(patterns, 16, generator)
    np.save(out / "samples.npy", samples)
    np.save(out / "labels.npy", labels)


if __name__ == "__main__":
    main()
