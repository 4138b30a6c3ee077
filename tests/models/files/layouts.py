"""layouts.py MADE OUT: lays the scenes and hues of fixtures.py out as other tools keep them, well and badly."""

import io
import json
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

made, out = map(Path, sys.argv[1:])
# Each scene is 64x32, with one square of 16: left, top and class.
SQUARES = [(index % 4 * 16, index // 4 % 2 * 16, index % 2) for index in range(12)]
COLOURS = ["red", "green"]
HUES = ["blue", "cyan", "green", "magenta", "red", "yellow"]
ORIENTATION = 274
test, train, labels = (np.load(made / f"{name}.npy") for name in ("test", "train", "labels"))


def place(name):
    (out / name).parent.mkdir(parents=True, exist_ok=True)
    return out / name


def write(name, text, encoding="utf-8"):
    place(name).write_bytes(text.encode(encoding))


def scenes(images, files=None, label=None, turned=False):
    """Both paths are patterns for the scene's number."""
    for index, square in enumerate(SQUARES):
        image, exif = Image.open(made / f"scenes/{index}.png"), Image.Exif()
        if turned:
            image, exif[ORIENTATION] = image.transpose(Image.Transpose.ROTATE_90), 6
        image.save(place(images.format(index)), "PNG", exif=exif)
        if files:
            write(files.format(index), label(*square))


def others(images, files=None, text=""):
    """Images that must not be scored. They are the first twelve of `train`."""
    for index in range(12):
        Image.fromarray(train[index]).save(place(images.format(index)), "PNG")
        if files:
            write(files.format(index), text)


def yolo(x, y, kind):
    return f"{kind} {(x + 8) / 64} {(y + 8) / 32} 0.25 0.5\n"


def polygon(x, y, kind):
    points = [(x, y + 8), (x + 8, y), (x + 16, y + 4), (x + 2, y + 16)]
    return f"{kind} " + " ".join(f"{x / 64} {y / 32}" for x, y in points)


def voc(x, y, kind, first=1, size=(64, 32), names=("apple", "pear"), more=""):
    box = f"<xmin>{x + first}</xmin><ymin>{y + first}</ymin><xmax>{x + 16}</xmax><ymax>{y + 16}</ymax>"
    part = "<part><name>stalk</name><bndbox><xmin>2</xmin><ymin>2</ymin><xmax>3</xmax><ymax>3</ymax></bndbox></part>"
    stated = "<size><width>{}</width><height>{}</height></size>".format(*size)
    one = f"<object>{part}<name> {names[kind]}\n</name>{more}<bndbox>{box}</bndbox></object>"
    return f"<annotation>{stated}{one}</annotation>"


def coco(path, names, pattern="{:02}.png", parent="fruit", size=(64, 32)):
    categories = [{"id": 0, "name": parent, "supercategory": "none"}] if parent else []
    categories += [{"id": key, "name": name, "supercategory": parent} for key, name in enumerate(names, 1)]
    images = [{"id": key, "file_name": pattern.format(key), "width": size[0], "height": size[1]} for key in range(12)]
    boxes = [
        {"image_id": key, "category_id": kind + 1, "bbox": [x, y, 16, 16]} for key, (x, y, kind) in enumerate(SQUARES)
    ]
    write(path, json.dumps({"categories": categories, "images": images, "annotations": boxes}))


def hues(pattern, pixels):
    for index, label in enumerate(labels):
        Image.fromarray(pixels[index]).save(place(pattern.format(HUES[label], index)))


WRONG = "1 0.5 0.5 1 1\n"
scenes("bare/images/{:02}.png", "bare/labels/{:02}.txt", yolo)
scenes("apart/photos/{:02}.PNG", "apart/boxes/{:02}.TXT", lambda *square: f"\ufeff\r\n{yolo(*square) * 2}\r\n")
scenes("polygons/{:02}.png", "polygons/{:02}.txt", polygon, turned=True)
write("polygons/classes.txt", "red\ngreen\nblue\n")
scenes("predicted/{:02}.png", "predicted/{:02}.txt", lambda *square: yolo(*square).strip() + " 0.93")
scenes("renumbered/{:02}.png", "renumbered/{:02}.txt", lambda x, y, kind: yolo(x, y, 1 - kind))
write("renumbered/data.yaml", "names: {0: green, 1: red}")
write("colours.txt", "\n".join(COLOURS))
scenes("pose/{:02}.png", "pose/{:02}.txt", lambda *square: yolo(*square).strip() + " 0.1 0.1 0.9 0.9")
write("pose/pose.yaml", "kpt_shape: [2, 2]\nnames: [no, yes]")

scenes("ultralytics/images/val/{:02}.png", "ultralytics/labels/val/{:02}.txt", yolo)
others("ultralytics/images/train/{:02}.png", "ultralytics/labels/train/{:02}.txt", WRONG)
others("ultralytics/images/test/{:02}.png")
others("ultralytics/runs/predict/{}.png", "ultralytics/runs/predict/labels/{}.txt", WRONG)
scenes("roboflow/holdout/images/{:02}.png", "roboflow/holdout/labels/{:02}.txt", yolo)
others("roboflow/learn/images/{:02}.png", "roboflow/learn/labels/{:02}.txt", WRONG)
write("roboflow/data.yaml", "train: ../learn/images\nval: D:\\sets\\holdout\\images\nnc: 2\nnames: ['red', 'green']\n")
scenes("darknet/obj/v{:02}.png", "darknet/obj/v{:02}.txt", yolo)
others("darknet/obj/t{:02}.png", "darknet/obj/t{:02}.txt", WRONG)
write("darknet/obj.names", "\n".join(COLOURS))
for split in ("train", "valid"):
    write(f"darknet/{split}.txt", "".join(f"data/obj/{split[0]}{index:02}.png\r\n" for index in range(12)))
scenes("background/{:02}.png", "background/{:02}.txt", yolo)
write("background/10.txt", "")
(out / "background/11.txt").unlink()

scenes("voc/{:02}.png", "voc/{:02}.xml", voc)
scenes("voc-from-0/{:02}.png", "voc-from-0/{:02}.xml", lambda *square: voc(*square, first=0), turned=True)
scenes("voc-colours/{:02}.png", "voc-colours/{:02}.xml", lambda *square: voc(*square, names=COLOURS))
scenes("devkit/VOC2007/JPEGImages/b{:02}.png", "devkit/VOC2007/Annotations/b{:02}.xml", voc)
others("devkit/VOC2007/JPEGImages/a{:02}.png", "devkit/VOC2007/Annotations/a{:02}.xml", voc(0, 0, 0, names=["plum"]))
others("devkit/VOC2007/SegmentationClass/b{:02}.png")
for split, letter in [("trainval", "a"), ("val", "a"), ("test", "b"), ("train_val", "b")]:
    write(f"devkit/VOC2007/ImageSets/Main/{split}.txt", "".join(f"{letter}{index:02}\n" for index in range(12)))
shutil.copytree(out / "voc", out / "difficult")
write("difficult/10.xml", voc(*SQUARES[10], more="<difficult>1</difficult>"), "utf-16")
(out / "difficult/11.xml").unlink()

scenes("coco/valid/{:02}.png")
others("coco/train/{:02}.png")
for split in ("train", "valid"):
    coco(f"coco/{split}/_annotations.coco.json", ["fruit", "pear", "plum"])
write("with-parent.txt", "fruit\nfruit\npear\nplum")
scenes("cvat/images/{:02}.png")
coco("cvat/annotations/instances_default.json", COLOURS, parent="")

hues("splits/Test/{}/{:02}.png", test)
hues("splits/train/{}/{:02}.png", train)
hues("stray/wrapper/{}/{:02}.png", test)
shutil.copy(made / "scenes/0.png", out / "stray/wrapper/preview.png")
hues("headed/{1:02}.png", test)
write("headed/list.csv", "file;label\n" + "".join(f"{at:02}.png;{HUES[label]}\n" for at, label in enumerate(labels)))
hues("vehicles/{}/{:02}.png", test)
(out / "vehicles/yellow").rename(out / "vehicles/train")
np.savez(out / "named.npz", image=test, labels=labels)
np.savez_compressed(out / "one-hot.npz", pixels=test, y=np.eye(6)[labels])
np.savez(out / "keras.npz", x_train=train, y_train=labels[:, None], x_test=test, y_test=labels[:, None])
np.savez(out / "words.npz", test, label=np.array(HUES)[labels])

# The detector with a third class, blue, that no scene has.
detector = onnx.load(made / "detector.onnx")
kernel, shape, _ = detector.graph.initializer
blue = np.tile(np.float32([-1, -1, 1]).reshape(1, 3, 1, 1) / 70, (8, 8))
kernel.CopyFrom(numpy_helper.from_array(np.concatenate([numpy_helper.to_array(kernel), blue]), "kernel"))
shape.CopyFrom(numpy_helper.from_array(np.array([1, 3, 16]), "shape"))
detector.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 7
onnx.save(detector, out / "three.onnx")

# A model with an input called `y`, whose array is thus no labels. Neither input alone tells the class.
x, y, scores = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 6]) for name in ("x", "y", "scores"))
graph = helper.make_graph([helper.make_node("Sub", ["x", "y"], ["scores"])], "difference", [x, y], [scores])
onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=7), out / "difference.onnx")
noise = np.random.RandomState(0).standard_normal((60, 6)) * 5
np.savez(out / "two.npz", y=noise, labels=labels, x=noise + np.eye(6)[labels])

BAD_FILES = {
    "pixels": {"0.txt": "0 8 8 16 16"},
    "caption": {"0.txt": "a red square"},
    "class": {"0.txt": "\n2 0.5 0.5 0.1 0.1", "classes.txt": "red\ngreen"},
    "keypoints": {"0.txt": "0 0.5 0.5 0.1 0.1 0.5 0.5 2"},
    "no-box": {"0.txt": ""},
    "yaml": {"0.txt": WRONG, "data.yaml": "nc: 3\nnames: [a, b]"},
    "huge": {"0.txt": " " * 9_000_000},
    "entities": {"0.xml": '<!DOCTYPE a [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><annotation>&b;</annotation>'},
    "cut": {"0.xml": voc(0, 0, 0)[:-9]},
    "resized": {"0.xml": voc(0, 0, 0, size=(128, 64))},
    "labelme": {"0.json": '{"shapes": []}'},
    "table": {"boxes.csv": "filename,class,xmin\n0.png,red,3"},
}
for name, files in BAD_FILES.items():
    shutil.copy(made / "scenes/0.png", place(f"bad/{name}/0.png"))
    for file, text in files.items():
        write(f"bad/{name}/{file}", text)
for name, folders in {
    "masks": ["images", "masks"],
    "nested": ["first/cat", "first/dog", "second/cat", "second/dog"],
    "unlabelled-test": ["train/cat", "train/dog", "test"],
}.items():
    for folder in folders:
        shutil.copy(made / "scenes/0.png", place(f"bad/{name}/{folder}/0.png"))
np.savez(out / "bad/pickle.npz", image=np.array([test[0], None], object))
np.savez(out / "bad/lengths.npz", image=test, other=test[:5])
np.savez(out / "bad/soft.npz", image=test, y=np.full((60, 2), 0.5))
place("bad/cut.npz").write_bytes((out / "named.npz").read_bytes()[:999])
header = io.BytesIO()
np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (1 << 50,)})
with zipfile.ZipFile(out / "bad/hollow.npz", "w") as archive:
    archive.writestr("image.npy", header.getvalue())
