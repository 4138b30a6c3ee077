"""Writes tiny models and datasets into the folder argv[1]. The models tell six hues apart."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

out = Path(sys.argv[1])
generator = np.random.RandomState(0)
NAMES = ["blue", "cyan", "green", "magenta", "red", "yellow"]
HUES = np.array([[0, 0, 1], [0, 1, 1], [0, 1, 0], [1, 0, 1], [1, 0, 0], [1, 1, 0]]) * 2.0 - 1


def save(name, nodes, constants, shape, outputs, opset=11, ir=7):
    described = lambda name, shape: helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
    arrays = [numpy_helper.from_array(array, key) for key, array in constants.items()]
    graph = helper.make_graph(nodes, name, [described("image", shape)], [described(*o) for o in outputs], arrays)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset), helper.make_opsetid("acme", 1)])
    model.ir_version = ir
    if all(node.domain == "" for node in nodes):
        del model.opset_import[1]
    onnx.save(model, out / f"{name}.onnx")


def classifier(name, shape=(1, 3, 8, 8), last=None, domain="", **versions):
    nodes = [
        helper.make_node("Conv", ["image", "kernel"], ["hues"], "/hue/Conv", kernel_shape=[1, 1]),
        helper.make_node("GlobalAveragePool", ["hues"], ["mean"], "/Pool"),
        helper.make_node("Flatten", ["mean"], ["flat" if last else "scores"], "/Flatten"),
        *([helper.make_node(last, ["flat"], ["scores"], f"/{last}", domain=domain)] if last else []),
    ]
    kernel = HUES.astype(np.float32).reshape(6, 3, 1, 1)
    save(name, nodes, {"kernel": kernel}, shape, [("scores", [shape[0], 6])], **versions)


classifier("hues")
classifier("opset13", opset=13)
classifier("ir10", ir=10)
classifier("dynamic-batch", shape=["batch", 3, 8, 8])
classifier("dynamic-size", shape=[1, 3, "H", None])
classifier("hardmax", last="Hardmax")
classifier("custom", last="Magic", domain="acme")
(out / "truncated.onnx").write_bytes((out / "hues.onnx").read_bytes()[:150])
dense = [helper.make_node("Gemm", ["image", "weights"], ["scores"], "/Gemm", transB=1)]
save("vectors", dense, {"weights": HUES.astype(np.float32)}, [1, 3], [("scores", [1, 6])])


def pictures(labels):
    noise = generator.randint(-40, 40, (len(labels), 8, 8, 3))
    return (128 + 80 * HUES[labels][:, None, None, :] + noise).astype(np.uint8)


labels = np.arange(60) % 6
test, train = pictures(labels), pictures(labels)
vectors = HUES[labels] + generator.standard_normal((60, 3)) / 10
arrays = {
    "test": test,
    "labels": labels,
    "shifted-labels": (labels + 1) % 6,
    "train": train,
    "channels-first": test.transpose(0, 3, 1, 2),
    "black": train * 0,
    "one": train[:1],
    "too-large": train * 255.0,
    "too-small": train / 255.0,
    "vectors": vectors,
    "vectors-too-large": vectors[::-1] * 255,
}
for name, array in arrays.items():
    np.save(out / f"{name}.npy", array)
for name, array in [("test", test), ("labels", labels.astype(np.uint8))]:
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    (out / f"{name}.idx").write_bytes(header + array.tobytes())
for folder, array in [("folders", test), ("flat", test), ("fifteen", train[:15])]:
    for index, pixels in enumerate(array):
        path = out / folder / (NAMES[labels[index]] if folder == "folders" else "") / f"{index:02} a.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)

# A detector with YOLOv8's merged head: one box for each cell of 8x8, scored by how red and how green the cell is.
centres = np.arange(4) * 8 + 4
boxes = np.array([[x, y, 8, 8] for y in centres for x in centres], np.float32).T[None]
nodes = [
    helper.make_node("Conv", ["image", "kernel"], ["cells"], kernel_shape=[8, 8], strides=[8, 8]),
    helper.make_node("Relu", ["cells"], ["positive"]),
    helper.make_node("Reshape", ["positive", "shape"], ["classes"]),
    helper.make_node("Concat", ["boxes", "classes"], ["output0"], axis=1),
]
kernel = np.tile(np.array([[1, -1, 0], [-1, 1, 0]], np.float32)[..., None, None] / 70, (8, 8))
constants = {"kernel": kernel, "shape": np.array([1, 2, 16]), "boxes": boxes}
save("detector", nodes, constants, [1, 3, 32, 32], [("output0", [1, 6, 16])])
(out / "scenes").mkdir()
coco = {"images": [], "annotations": [], "categories": [{"id": 7, "name": "green"}, {"id": 3, "name": "red"}]}
for index in range(12):
    pixels, (x, y), kind = np.zeros((32, 64, 3), np.uint8), (index % 4 * 16, index // 4 % 2 * 16), index % 2
    pixels[y : y + 16, x : x + 16, kind] = 255
    Image.fromarray(pixels).save(out / f"scenes/{index}.png")
    coco["images"].append({"id": 100 + index, "file_name": f"{index}.png"})
    box = {"id": index, "image_id": 100 + index, "category_id": [3, 7][kind], "bbox": [x, y, 16, 16]}
    coco["annotations"].append(box)
(out / "instances.json").write_text(json.dumps(coco))
