"""Writes the models that the stand-ins of this folder compute, and their data, into the folder argv[1].

Two outputs have one shape and every pixel counts, so a wrong order, layout or stride shows in the scores.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

out = Path(sys.argv[1])
generator = np.random.RandomState(0)
HUES = np.array([[-1, -1, 1], [-1, 1, 1], [-1, 1, -1], [1, -1, 1], [1, -1, -1], [1, 1, -1]], np.float32)


def tensor(name, *shape):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, *shape])


def save(name, weights, height, width):
    nodes = [
        helper.make_node("Conv", ["input.1", "kernel"], ["/head/map.1"], "/head/Conv", kernel_shape=[1, 1]),
        helper.make_node("Neg", ["/head/map.1"], ["negated"]),
        helper.make_node("GlobalAveragePool", ["/head/map.1"], ["mean"]),
        helper.make_node("Flatten", ["mean"], ["scores"]),
    ]
    inputs = [tensor("input.1", weights.shape[1], height, width)]
    outputs = [tensor("scores", 6), tensor("/head/map.1", 6, height, width), tensor("negated", 6, height, width)]
    kernel = numpy_helper.from_array(weights[..., None, None], "kernel")
    graph = helper.make_graph(nodes, name, inputs, outputs, [kernel])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=7), out / f"{name}.onnx")


save("colour", HUES, 6, 10)
save("grey", HUES.sum(axis=1, keepdims=True), 6, 10)
save("square", HUES, 6, 6)
# Each pixel has its own brightness and each block of four its own colour, so NV12 loses nothing.
colours = generator.randint(-50, 50, (36, 3, 5, 3)).repeat(2, axis=1).repeat(2, axis=2)
pictures = (128 + colours + generator.randint(-60, 60, (36, 6, 10, 1))).astype(np.uint8)
np.save(out / "pictures.npy", pictures)
np.save(out / "features.npy", pictures.transpose(0, 3, 1, 2).astype(np.float32) / 64 - 2)
