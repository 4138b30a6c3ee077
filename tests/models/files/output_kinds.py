"""Writes tiny models with every kind of output, and their datasets, into the folder argv[1]."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.helper import make_node as node
from PIL import Image

out = Path(sys.argv[1])
generator = np.random.RandomState(0)


def save(name, shape, nodes, outputs, **constants):
    """The input is `x`. Lists of integers become int64, and all other constants float32."""
    arrays = []
    for key, value in constants.items():
        array = np.asarray(value)
        arrays.append(numpy_helper.from_array(array if array.dtype == np.int64 else array.astype(np.float32), key))
    given = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)]
    graph = helper.make_graph(nodes, name, given, [helper.make_empty_tensor_value_info(one) for one in outputs], arrays)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    onnx.save(onnx.shape_inference.infer_shapes(model), out / f"{name}.onnx")


# Rows of six numbers, of which the largest is the class.
labels = np.arange(42) % 6
rows = np.eye(6)[labels] * 4 + generator.standard_normal((42, 6)) / 2
np.save(out / "rows.npy", rows.astype(np.float32))
np.save(out / "classes.npy", labels)
np.save(out / "is-first.npy", (labels == 0).astype(np.int64))
np.save(out / "unrelated.npy", generator.randint(0, 6, 42))


def linear(name, weights, nodes=(), outputs=("y",), batch=1, **constants):
    save(name, [batch, 6], [node("MatMul", ["x", "w"], ["y"]), *nodes], outputs, w=weights, **constants)


SAME = np.eye(6)
FEATURES = generator.standard_normal((6, 32))
linear("plain", SAME)
linear("batch", SAME, batch=4)
linear("softmax", SAME, [node("Softmax", ["y"], ["p"])], ["p"])
linear("argmax", SAME, [node("ArgMax", ["y"], ["best"], axis=1, keepdims=0)], ["best"])
linear("topk", SAME, [node("TopK", ["y", "k"], ["top", "best"])], ["top", "best"], k=[6])
linear("features", SAME, [node("MatMul", ["x", "v"], ["features"])], ["features", "y"], v=FEATURES)
linear("two-heads", SAME, [node("Neg", ["y"], ["other"])], ["other", "y"])
linear("background-first", np.eye(6, 7, 1))
linear("background-last", np.eye(6, 7))
np.save(out / "from-six.npy", labels + 6)
linear("twelve", np.eye(6, 12, 6))
linear("by-name", np.eye(12)[[8, 9, 10, 11, 2, 3]])
linear("wide", np.eye(6, 9))
linear("embedding", FEATURES, [node("LpNormalization", ["y"], ["e"])], ["e"])
linear("yes-no", np.eye(6, 1), [node("Sub", ["y", "b"], ["z"]), node("Sigmoid", ["z"], ["p"])], ["p"], b=2.0)
linear("offset", FEATURES, [node("Add", ["y", "b"], ["z"])], ["z"], b=-100.0)
linear("units", np.diag([1000, 1000, 1, 1, 1, 1.0]))
linear("masked", SAME, [node("Add", ["y", "b"], ["z"])], ["z"], b=[0, 0, 0, 0, -np.inf, np.nan])
linear("sequence", SAME, [node("SequenceConstruct", ["y"], ["list"])], ["list"])
odd = [
    node("Greater", ["y", "half"], ["flags"]),
    node("NonZero", ["flags"], ["places"]),
    node("ReduceSum", ["y"], ["total"], keepdims=0),
    node("Cast", ["y"], ["halves"], to=onnx.TensorProto.FLOAT16),
    node("Slice", ["y", "one", "one", "one"], ["empty"]),
    node("Shape", ["y"], ["shape"]),
]
ODD = ["places", "flags", "total", "halves", "empty", "shape"]
linear("odd", SAME, odd, ODD, half=0.5, one=[1])
linear("odd-batch", SAME, odd, ODD, batch=4, half=0.5, one=[1])

# Scenes of 64 by 32 pixels with one square each, whose colour is its class. The models' input has the same size.
(out / "scenes").mkdir()
coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "red"}, {"id": 2, "name": "green"}]}
for index in range(14):
    left = index % 7 * 8
    top = index % 4 * 8
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[top : top + 8, left : left + 8, index % 2] = 200 + index
    Image.fromarray(pixels).save(out / f"scenes/{index:02}.png")
    coco["images"].append({"id": index, "file_name": f"{index:02}.png"})
    box = {"id": index, "image_id": index, "category_id": index % 2 + 1, "bbox": [left, top, 8, 8]}
    coco["annotations"].append(box)
(out / "two.json").write_text(json.dumps(coco))
coco["categories"].append({"id": 3, "name": "blue"})
coco["annotations"][0]["category_id"] = 3
(out / "three.json").write_text(json.dumps(coco))

# The 32 anchors of stride 8 each watch their cell, and the 10 of the other strides see nothing.
ANCHORS = 42
CENTRED = np.array([[at % 8 * 8 + 4, at // 8 % 4 * 8 + 4, 8, 8] for at in range(ANCHORS)], np.float32).T[None]
CORNERS = np.concatenate([CENTRED[:, :2] - 4, CENTRED[:, :2] + 4], axis=1)
COLOURS = np.eye(2, 3)[..., None, None]


def detector(name, nodes, outputs=("y",), boxes=CENTRED, batch=1, **constants):
    trunk = [
        node("AveragePool", ["x"], ["cells"], kernel_shape=[8, 8], strides=[8, 8]),
        node("Conv", ["cells", "colours"], ["map"]),
        node("Reshape", ["map", "flat"], ["seen"]),
        node("Pad", ["seen", "pads"], ["scores"]),
    ]
    constants |= {"colours": COLOURS, "flat": [batch, 2, 32], "pads": [0, 0, 0, 0, 0, ANCHORS - 32]}
    save(name, [batch, 3, 32, 64], trunk + nodes, outputs, boxes=boxes.repeat(batch, 0), **constants)


def turned(source):
    return node("Transpose", [source], ["z"], perm=[0, 2, 1])


merged = node("Concat", ["boxes", "scores"], ["y"], axis=1)
detector("v8", [merged])
detector("v8-batch", [merged], batch=4)
detector("v8-last", [merged, turned("y")], ["z"])
detector("v8-normalised", [merged], boxes=CENTRED / np.array([64, 32, 64, 32])[:, None])
detector("v8-corners", [node("Identity", ["boxes"], ["y"])], ["scores", "y"], boxes=CORNERS)
detector("pose", [node("Concat", ["boxes", "scores", "boxes"], ["y"], axis=1)])
# The background has high class scores too, and only the objectness tells it apart.
v5 = [
    node("ReduceMax", ["scores"], ["object"], axes=[1]),
    node("Sub", ["scores", "object"], ["behind"]),
    node("Add", ["behind", "one"], ["classes"]),
    node("Concat", ["boxes", "object", "classes"], ["once"], axis=1),
    node("Concat", ["once"] * 3, ["y"], axis=2),
    turned("y"),
]
detector("v5", v5, ["z"], one=1.0)
listed = [
    node("ReduceMax", ["scores"], ["best"], axes=[1]),
    node("ArgMax", ["scores"], ["number"], axis=1),
    node("Cast", ["number"], ["class"], to=onnx.TensorProto.FLOAT),
    node("Concat", ["boxes", "best", "class"], ["all"], axis=1),
    node("Reshape", ["best", "row"], ["ranked"]),
]
ranked = [node("TopK", ["ranked", "k"], ["top", "order"]), node("Gather", ["all", "order"], ["y"], axis=2), turned("y")]
detector("end-to-end", listed + ranked, ["z"], boxes=CORNERS, row=[-1], k=[20])
kept = [node("Greater", ["ranked", "least"], ["sure"]), node("Compress", ["all", "sure"], ["y"], axis=2), turned("y")]
detector("with-nms", listed + kept, ["z"], boxes=CORNERS, row=[-1], least=0.8)
# Each side lies half a stride from the centre: between the first two of its 16 bins.
bins = np.tile([0, 0] + [-30.0] * 14, 4)[None, :, None, None]
split = [
    node("Mul", ["map", "gain"], ["raised"]),
    node("Sub", ["raised", "bias"], ["fine"]),
    node("Identity", ["fine_bins"], ["fine_boxes"]),
    node("Identity", ["coarse_scores"], ["coarse"]),
    node("Identity", ["coarse_bins"], ["coarse_boxes"]),
]
maps = {"fine_bins": bins + np.zeros((4, 8)), "coarse_bins": bins + np.zeros((2, 4))}
maps["coarse_scores"] = np.full((1, 2, 2, 4), -12.0)
detector("v8-split", split, ["fine_boxes", "fine", "coarse_boxes", "coarse"], gain=20.0, bias=12.0, **maps)

# Each pixel is red, green or the background.
painted = [node("Conv", ["x", "w", "b"], ["y"])]
paints = {"w": np.eye(3, 3, -1)[..., None, None] * 8, "b": [4.0, 0, 0]}
save("mask", [1, 3, 32, 64], [*painted, node("Softmax", ["y"], ["p"], axis=1)], ["p"], **paints)
save("mask-numbers", [1, 3, 32, 64], [*painted, node("ArgMax", ["y"], ["p"], axis=1)], ["p"], **paints)
save("mask-logits", [1, 3, 32, 64], painted, ["y"], **paints)
