"""Writes a model with an int64 input, awkward names, and outputs of several types, and data for it."""

import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

generator = np.random.default_rng(0)
nodes = [
    helper.make_node("Gather", ["table", "token ids:0"], ["rows"]),
    helper.make_node("Mul", ["rows", "/gain"], ["/head/values:0"]),
    helper.make_node("Neg", ["token ids:0"], ["_head_values_0"]),
    helper.make_node("Cast", ["/gain"], ['half, "precision"'], to=TensorProto.FLOAT16),
]
inputs = [("token ids:0", TensorProto.INT64, [1, 4]), ("/gain", TensorProto.FLOAT, [1, 4, 3])]
outputs = [
    ("/head/values:0", TensorProto.FLOAT, [1, 4, 3]),
    ("_head_values_0", TensorProto.INT64, [1, 4]),
    ('half, "precision"', TensorProto.FLOAT16, [1, 4, 3]),
]
table = numpy_helper.from_array(generator.normal(size=(50, 3)).astype(np.float32), "table")
ends = [[helper.make_tensor_value_info(*end) for end in side] for side in (inputs, outputs)]
graph = helper.make_graph(nodes, "awkward", *ends, [table])
onnx.save(
    helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7), f"{sys.argv[1]}/model.onnx"
)
data = {"token ids:0": generator.integers(0, 50, (3, 4)), "/gain": generator.normal(size=(3, 4, 3)).astype(np.float32)}
np.savez(f"{sys.argv[1]}/data.npz", **data)
