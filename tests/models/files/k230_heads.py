"""Writes a model with two outputs, of which one is a map, to the path argv[1]."""

import sys

import numpy as np
import onnx
from onnx import numpy_helper, parser

model = parser.parse_model("""
<ir_version: 7, opset_import: ["" : 11]>
heads (float[1, 3, 8, 8] image) => (float[1, 5] scores, float[1, 5, 6, 6] map) {
    features = Conv<kernel_shape = [3, 3]>(image, kernel)
    map = Relu(features)
    mean = GlobalAveragePool(features)
    scores = Flatten(mean)
}""")
kernel = np.random.default_rng(0).normal(size=(5, 3, 3, 3)).astype(np.float32)
model.graph.initializer.append(numpy_helper.from_array(kernel, "kernel"))
onnx.save(model, sys.argv[1])
