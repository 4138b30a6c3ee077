"""Checks the backend's rewrite: each model gives ONNX Runtime's outputs in `stub_tensil.py`, or is refused."""

import json
import sys
from pathlib import Path

import adapt
import numpy as np
import onnx
import onnxruntime
import stub_tensil
from onnx import numpy_helper, parser
from vectors import Compiled

generator = np.random.default_rng(0)
ARCHITECTURE = {"data_type": "FP16BP8", "array_size": 8}
Path("board.tarch").write_text(json.dumps(ARCHITECTURE))


def model_of(body, opset=13, shape="1,3,8,6", outputs="y", **weights):
    """Each of `weights` is the shape of a random constant, which is also listed as an input, as old exporters do."""
    ends = ", ".join(f"float[] {name}" for name in outputs.split())
    model = parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : {opset}]> m (float[{shape}] x) => ({ends}) {{{body}}}'
    )
    for name, sizes in weights.items():
        values = generator.uniform(0.5, 1.5, sizes) if name == "positive" else generator.normal(0, 0.5, sizes)
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, sizes))
    return model


def rewrite(model):
    onnx.save(model, "model.onnx")
    sys.argv = ["adapt.py", "model.onnx", "board.tarch", "net.onnx", "."]
    adapt.main()


def reference(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    given = generator.normal(0, 1, session.get_inputs()[0].shape).astype(np.float32)
    return given, session.run(None, {"x": given})


def check_same(name, model):
    given, wanted = reference(model)
    rewrite(model)
    onnx.checker.check_model("net.onnx")
    stub_tensil.compile_model(
        "net.onnx", ARCHITECTURE, Path("outputs.txt").read_text().split(","), Path("net_onnx_board")
    )
    compiled = Compiled(".")
    manifest = json.loads(compiled.manifest.read_text())
    pieces = stub_tensil.run(manifest, Path("net.onnx").read_bytes(), compiled.input_vectors(given))
    for index, expected in enumerate(wanted):
        own = [piece for piece, of in zip(pieces, compiled.pieces, strict=True) if of == compiled.output_names[index]]
        output = compiled.output(index, np.concatenate(own))
        np.testing.assert_allclose(output, expected, atol=1e-4, err_msg=name, strict=True)
    blended = {node.name for node in onnx.load("net.onnx").graph.node if node.op_type in ("Concat", "Pad")}
    assert not blended.intersection(compiled.output_names), f"{name}: the manifest would list its pieces out of order"


def ints(name, *values):
    return f"{name} = Constant<value = int64[{len(values)}] {{{', '.join(map(str, values))}}}>() "


def floats(name, *values):
    return f"{name} = Constant<value = float[{len(values)}] {{{', '.join(map(str, values))}}}>() "


def scalar(name, value):
    return f"{name} = Constant<value = float {{{value}}}>() "


CONV = {"k": (5, 3, 3, 3)}
DENSE = {**CONV, "w": (10, 120), "b": (10,)}
NORM = {"s": (3,), "o": (3,), "m": (3,), "positive": (3,)}
SAME = {
    "flatten": model_of("c = Conv(x, k) f = Flatten(c) y = Gemm<transB = 1>(f, w, b)", 11, **DENSE),
    "view": model_of(
        "c = Conv(x, k) s = Shape(c)"
        + ints("first", 0)
        + ints("rest", -1)
        + "n = Gather(s, first) to = Concat<axis = 0>(n, rest)"
        "f = Reshape(c, to) r = Relu(f) a = Add(r, o) d = Dropout(a) y = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(d, w, b)",
        17,
        **DENSE,
        o=(120,),
    ),
    "channels last": model_of(
        "t = Transpose<perm = [0, 3, 1, 2]>(x) c = Conv(t, k) u = Transpose<perm = [0, 2, 3, 1]>(c) f = Flatten(u) y = MatMul(f, w)",
        shape="1,8,6,3",
        **CONV,
        w=(120, 4),
    ),
    "one pixel": model_of("g = GlobalAveragePool(x) f = Flatten(g) y = MatMul(f, w)", 7, w=(3, 4)),
    "mean": model_of(ints("axes", -1, -2) + "y = ReduceMean<keepdims = 0>(x, axes)", 18),
    "rows": model_of("a = MatMul(x, w) y = BatchNormalization(a, s, o, m, positive)", shape="1,11", w=(11, 3), **NORM),
    "outputs": model_of("y = Conv(x, k) z = Flatten(y) t = Transpose(y) i = Identity(x)", outputs="z y t i", **CONV),
    "softmax": model_of("c = Conv(x, k) s = Softmax<axis = 1>(c) y = Identity(s)", outputs="y c", **CONV),
    "old softmax": model_of("c = Conv(x, k) y = Softmax<axis = 2>(c)", 11, **CONV),
    "dilated": model_of("y = Conv<dilations = [2, 1], pads = [1, 0, 2, 1]>(x, k, b)", **CONV, b=(5,)),
    "grouped": model_of("y = Conv<group = 3>(x, k)", k=(6, 1, 3, 3)),
    "upper": model_of('y = Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, k)', **CONV),
    "lower": model_of('y = Conv<auto_pad = "SAME_LOWER", strides = [2, 2]>(x, k)', **CONV),
    "valid": model_of('y = Conv<auto_pad = "VALID">(x, k)', **CONV),
    "padded maximum": model_of(
        "r = Relu(x) y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(r)"
    ),
    "rounded up": model_of("r = Relu(x) y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(r)"),
    "no strides": model_of("y = MaxPool<kernel_shape = [2, 2]>(x)"),
    "whole average": model_of("y = AveragePool<kernel_shape = [8, 6]>(x)"),
    "average": model_of(
        "y = AveragePool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], count_include_pad = 1>(x)"
    ),
    "defaults": model_of("n = BatchNormalization(x, s, o, m, positive) y = LeakyRelu(n)", **NORM),
    "clip": model_of(scalar("most", 0.5) + "y = Clip(x, , most)"),
    "old clip": model_of("y = Clip<min = 0.0, max = 0.5>(x)", 9),
    "pad": model_of(ints("pads", 0, 0, 1, 2, 0, 0, 3, 0) + "y = Pad(x, pads)"),
    "old pad": model_of("y = Pad<pads = [0, 0, 1, 2, 0, 0, 3, 0]>(x)", 9),
    "arithmetic": model_of(
        "a = Sub(o, x) b = Div(a, positive) c = Mul(o, b) d = Sub(c, x) y = Mul(d, a)", o=(3, 1, 1), positive=(6,)
    ),
    "concat": model_of("c = Conv<pads = [1, 1, 1, 1]>(x, k) y = Concat<axis = -3>(c, x)", **CONV),
    "resize": model_of(floats("by", 1, 1, 2, 3) + 'y = Resize<mode = "linear">(x, , by)'),
    "unused": model_of("s = Sigmoid(x) y = Relu(x)"),
}
REFUSED = [
    ("Sigmoid node y: Tensil does not have", model_of("y = Sigmoid(x)")),
    ("follows a Softmax", model_of("s = Softmax(x) y = Relu(s)")),
    ("only after a Relu", model_of("y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)")),
    ("dilated", model_of("y = MaxPool<kernel_shape = [2, 2], dilations = [2, 2]>(x)")),
    ("first output", model_of("y, i = MaxPool<kernel_shape = [2, 2]>(x)", outputs="y i")),
    ("strides are the kernel", model_of("y = AveragePool<kernel_shape = [3, 3], strides = [2, 2]>(x)")),
    ("leave padding out", model_of("y = AveragePool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1]>(x)")),
    ("only with zeros", model_of(ints("pads", 0, 0, 1, 1, 0, 0, 1, 1) + 'y = Pad<mode = "reflect">(x, pads)')),
    ("only with zeros", model_of("y = Pad<pads = [0, 0, 1, 1, 0, 0, 1, 1], value = 1.0>(x)", 9)),
    ("height and the width", model_of(ints("pads", 0, 1, 0, 0, 0, 0, 0, 0) + "y = Pad(x, pads)")),
    ("transposed", model_of("t = Transpose<perm = [0, 1, 3, 2]>(x) y = Conv(t, k)", **CONV)),
    ("differ in shape", model_of("g = GlobalAveragePool(x) y = Mul(x, g)")),
    ("broadcasts its input", model_of("g = GlobalAveragePool(x) y = Add(g, o)", o=(8, 6))),
    ("not a constant", model_of("y = Div(x, x)")),
    ("one row", model_of("y = MatMul(x, w)", w=(6, 4))),
    ("alpha over 1", model_of("y = LeakyRelu<alpha = 2.0>(x)")),
    ("half_pixel", model_of(floats("by", 1, 1, 2, 2) + "y = Resize(x, , by)")),
    ("half_pixel", model_of(floats("by", 1, 1, 2, 2) + 'y = Resize<mode = "linear">(x, by)', 10)),
    ("only the channels", model_of("y = Concat<axis = 2>(x, x)")),
]

for name, model in SAME.items():
    check_same(name, model)
for reason, model in REFUSED:
    try:
        rewrite(model)
    except SystemExit as error:
        assert reason in str(error), f"{reason}: {error}"
    else:
        sys.exit(f"not refused: {reason}")

# Without the rewrite, the stand-in takes this model and computes something else.
naive = model_of("c = Conv(x, k) f = Flatten<axis = 1>(c) y = Gemm<transB = 1>(f, w, b)", 10, **DENSE)
given, (wanted,) = reference(naive)
del naive.graph.input[1:]
for index, node in enumerate(naive.graph.node):
    node.name = f"node{index}"
assert not np.allclose(stub_tensil.compute(naive, np.moveaxis(given[0], 0, -1))["y"], wanted[0], atol=0.1)
print(f"{len(SAME)} rewritten, {len(REFUSED)} refused")
