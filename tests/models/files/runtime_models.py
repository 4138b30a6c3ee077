"""runtime_models.py OUT: ONNX models whose layouts, orders and types a converter can get wrong, and their data."""

import json
import os
import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

FLOAT, INT64, UINT8 = TensorProto.FLOAT, TensorProto.INT64, TensorProto.UINT8
node = helper.make_node
generator = np.random.RandomState(0)


def weights(*shape):
    return (generator.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def save(name, nodes, inputs, outputs, constants, **options):
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info(*one) for one in inputs],
        [helper.make_tensor_value_info(*one) for one in outputs],
        [numpy_helper.from_array(value, key) for key, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    onnx.save(model, f"{name}.onnx", **options)


def cube():
    """No shape shows a layout or an order, and the names are in no alphabetical order."""
    shape = [1, 3, 3, 3]
    nodes = [
        node("Conv", ["z:0", "w1"], ["first"], pads=[1] * 4),
        node("Conv", ["b", "w2"], ["second"]),
        node("Sub", ["first", "second"], ["a:0"]),
        node("Mul", ["first", "plain"], ["/y"]),
    ]
    inputs = [(name, FLOAT, shape) for name in ("z:0", "unread", "plain", "b")]
    outputs = [(name, FLOAT, shape) for name in ("second", "a:0", "/y")]
    save("cube", nodes, inputs, outputs, {"w1": weights(3, 3, 3, 3), "w2": weights(3, 3, 1, 1)})
    np.savez("cube.npz", **{name: generator.standard_normal([48, 3, 3, 3]).astype("f") for name, _, _ in inputs})


def tokens():
    """Integer inputs of a dynamic length, and weights in a second file."""
    nodes = [
        node("Gather", ["table", "ids"], ["vectors"]),
        node("MatMul", ["vectors", "w"], ["mixed"]),
        node("Cast", ["mask"], ["kept"], to=FLOAT),
        node("Unsqueeze", ["kept", "last"], ["column"]),
        node("Mul", ["mixed", "column"], ["hidden"]),
    ]
    inputs = [(name, INT64, ["batch", "length"]) for name in ("mask", "ids")]
    constants = {"table": weights(50, 16), "w": weights(16, 16), "last": np.int64([2])}
    outputs = [("hidden", FLOAT, ["batch", "length", 16])]
    save("tokens", nodes, inputs, outputs, constants, save_as_external_data=True, location="tokens.data")
    np.savez("tokens.npz", ids=generator.randint(0, 50, [48, 16]), mask=generator.randint(0, 2, [48, 16]))


def camera():
    """Takes bytes with the channels last, four frames at a time."""
    nodes = [
        node("Cast", ["frame"], ["real"], to=FLOAT),
        node("Transpose", ["real"], ["planes"], perm=[0, 3, 1, 2]),
        node("Conv", ["planes", "w"], ["map"]),
    ]
    save("camera", nodes, [("frame", UINT8, [4, 6, 6, 3])], [("map", FLOAT, [4, 4, 4, 4])], {"w": weights(4, 3, 3, 3)})
    os.mkdir("frames")
    for index in range(30):
        Image.fromarray(generator.randint(0, 256, [6, 6, 3], np.uint8)).save(f"frames/{index:02}.png")


def detector():
    """A YOLOv8 head, whose one output has boxes up to 640 and scores up to 1. Each anchor watches one cell of 16."""
    cell = 160
    centres = np.float32([[(a % 4 + 0.5) * cell, (a // 4 + 0.5) * cell, cell, cell] for a in range(16)]).T[None]
    nodes = [
        node("AveragePool", ["image"], ["cells"], kernel_shape=[cell] * 2, strides=[cell] * 2),
        node("Conv", ["cells", "colours", "threshold"], ["class_map"]),
        node("Reshape", ["class_map", "by_class"], ["logits"]),
        node("Sigmoid", ["logits"], ["scores"]),
        node("Conv", ["cells", "nudge"], ["box_map"]),
        node("Reshape", ["box_map", "by_side"], ["offsets"]),
        node("Add", ["offsets", "centres"], ["boxes"]),
        node("Concat", ["boxes", "scores"], ["head"], axis=1),
    ]
    constants = {
        "colours": 10 * np.eye(3, dtype="f")[..., None, None],
        "threshold": np.float32([-5] * 3),
        "nudge": weights(4, 3, 1, 1),
        "by_class": np.int64([1, 3, 16]),
        "by_side": np.int64([1, 4, 16]),
        "centres": centres,
    }
    save("detector", nodes, [("image", FLOAT, [1, 3, 640, 640])], [("head", FLOAT, [1, 7, 16])], constants)
    os.mkdir("squares")
    coco = {"images": [], "annotations": [], "categories": [{"id": index, "name": "rgb"[index]} for index in range(3)]}
    for index in range(24):
        left, top, name = index % 4 * 16, index // 4 % 4 * 16, f"{index:02}.png"
        pixels = np.zeros((64, 64, 3), np.uint8)
        pixels[top : top + 16, left : left + 16, index % 3] = 255 - index
        Image.fromarray(pixels).save(f"squares/{name}")
        coco["images"].append({"id": index, "file_name": name, "width": 64, "height": 64})
        box = {"id": index, "image_id": index, "category_id": index % 3, "bbox": [left, top, 16, 16]}
        coco["annotations"].append(box)
    with open("squares.json", "w") as file:
        json.dump(coco, file)


def quantised():
    """A dense layer that is already int8, in the QDQ form."""
    nodes = [
        node("QuantizeLinear", ["x", "step", "middle"], ["bytes"]),
        node("DequantizeLinear", ["bytes", "step", "middle"], ["rounded"]),
        node("DequantizeLinear", ["w", "small_step", "zero"], ["real_w"]),
        node("MatMul", ["rounded", "real_w"], ["y"]),
    ]
    constants = {
        "step": np.array(0.03, "f"),
        "middle": np.array(128, np.uint8),
        "w": generator.randint(-63, 64, [32, 24]).astype(np.int8),
        "small_step": np.array(0.01, "f"),
        "zero": np.array(0, np.int8),
    }
    save("quantised", nodes, [("x", FLOAT, [1, 32])], [("y", FLOAT, [1, 24])], constants)


def twin():
    """What tflite_models.py writes, in ONNX's layout. An image's class is the colour before its brightest one."""
    nodes = [node("Conv", ["image", "w"], ["map"]), node("ReduceMean", ["map"], ["scores"], axes=[2, 3], keepdims=0)]
    outputs = [("map", FLOAT, [1, 3, 3, 3]), ("scores", FLOAT, [1, 3])]
    shift = np.roll(np.eye(3, dtype="f"), 1, axis=1)[..., None, None]
    save("twin", nodes, [("image", FLOAT, [1, 3, 3, 3])], outputs, {"w": shift})
    for label in range(3):
        os.makedirs(f"colours/{label}")
        for index in range(16):
            pixels = generator.randint(0, 128, [3, 3, 3]).astype(np.uint8)
            pixels[..., (label + 1) % 3] += 127
            Image.fromarray(pixels).save(f"colours/{label}/{index}.png")


def rare():
    """A standard operator that neither converter has."""
    save("rare", [node("Det", ["x"], ["y"])], [("x", FLOAT, [1, 5, 5])], [("y", FLOAT, [1])], {})


os.chdir(sys.argv[1])
for write in (cube, tokens, camera, detector, quantised, twin, rare):
    write()
