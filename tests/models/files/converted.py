"""Writes models that converters get wrong, and their samples, into the folder argv[1]."""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

out = Path(sys.argv[1])
generator = np.random.RandomState(0)
node = helper.make_node
value = helper.make_tensor_value_info
FLOAT = TensorProto.FLOAT


def weights(*shape):
    return (generator.standard_normal(shape) / np.sqrt(shape[-1])).astype(np.float32)


def save(name, nodes, inputs, constants, **options):
    arrays = [numpy_helper.from_array(np.asarray(array), key) for key, array in constants.items()]
    graph = helper.make_graph(nodes, "g", inputs, [value("y", FLOAT, None)], arrays)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    onnx.save(onnx.shape_inference.infer_shapes(model), out / f"{name}.onnx", **options)


np.save(out / "images.npy", generator.randint(0, 256, (24, 16, 16, 3), np.uint8))
image = [value("x", FLOAT, [1, 3, 16, 16])]

# Nearly all weights are in matrix products over tokens. One comes through a Transpose, and all from a second file.
nodes = [
    node("Conv", ["x", "embed"], ["patches"], kernel_shape=[4, 4], strides=[4, 4]),
    node("Reshape", ["patches", "flat"], ["columns"]),
    node("Transpose", ["columns"], ["tokens"], perm=[0, 2, 1]),
    node("MatMul", ["tokens", "widen"], ["wide"]),
    node("Relu", ["wide"], ["active"]),
    node("Transpose", ["tied"], ["narrow"]),
    node("MatMul", ["active", "narrow"], ["y"]),
]
constants = {"embed": weights(32, 3, 4, 4), "flat": [1, 32, 16], "widen": weights(32, 384), "tied": weights(32, 384)}
save("mixer", nodes, image, constants, save_as_external_data=True, location="mixer.data")

# Most weights are in a layer that has no int8 form: a GRU for ONNX Runtime, and a deconvolution for ncnn.
nodes = [
    node("Conv", ["x", "embed"], ["patches"], kernel_shape=[4, 4], strides=[4, 4]),
    node("Reshape", ["patches", "steps"], ["sequence"]),
    node("GRU", ["sequence", "w", "r"], ["y"], hidden_size=32, linear_before_reset=1, name="memory"),
]
constants = {"embed": weights(2, 3, 4, 4), "steps": [2, 1, 16], "w": weights(1, 96, 16), "r": weights(1, 96, 32)}
save("recurrent", nodes, image, constants)
nodes = [nodes[0], node("ConvTranspose", ["patches", "spread"], ["y"], kernel_shape=[4, 4], strides=[4, 4])]
save("upsampling", nodes, image, {"embed": weights(2, 3, 4, 4), "spread": weights(2, 9, 4, 4)})

# A YOLOv8 head: one output with boxes of hundreds of pixels, and scores below 1.
nodes = [
    node("Conv", ["x", "head"], ["map"], kernel_shape=[2, 2], strides=[2, 2]),
    node("Reshape", ["map", "anchors"], ["raw"]),
    node("Sigmoid", ["raw"], ["shares"]),
    node("Split", ["shares", "parts"], ["sides", "scores"], axis=1),
    node("Mul", ["sides", "size"], ["boxes"]),
    node("Concat", ["boxes", "scores"], ["y"], axis=1),
]
constants = {"head": weights(7, 3, 2, 2), "anchors": [1, 7, 64], "parts": [4, 3], "size": np.float32(640)}
save("detector", nodes, image, constants)

# Two of each at a time: token numbers, and bytes that the model casts.
nodes = [
    node("Gather", ["table", "ids"], ["rows"]),
    node("Cast", ["levels"], ["real"], to=FLOAT),
    node("Mul", ["rows", "real"], ["scaled"]),
    node("MatMul", ["scaled", "w"], ["y"]),
]
inputs = [value("ids", TensorProto.INT64, [2, 6]), value("levels", TensorProto.UINT8, [2, 6, 16])]
save("pair", nodes, inputs, {"table": weights(4, 16), "w": weights(16, 8)})
np.savez(
    out / "pair.npz", ids=generator.randint(0, 4, (24, 6)), levels=generator.randint(0, 256, (24, 6, 16), np.uint8)
)

nodes = [node("Mod", ["ids", "three"], ["rest"], name="wrap"), node("Cast", ["rest"], ["y"], to=FLOAT)]
save("counting", nodes, [value("ids", TensorProto.INT64, [1, 6])], {"three": 3})

# One value of the samples is far from all others.
save("dense", [node("MatMul", ["x", "w"], ["y"])], [value("x", FLOAT, [1, 512, 32])], {"w": weights(32, 4)})
rows = generator.standard_normal((16, 512, 32)).astype(np.float32)
rows[5, 0, 0] = 80
np.save(out / "outlier.npy", rows)
