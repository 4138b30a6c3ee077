"""Writes a network in which known layers are ruined by int8, with `calibration.npy` and `samples.npy` (use `std: [255]`).

No fault changes what the float network computes. `--weights N` gives layer N two large weights that cancel, so that its
real ones round to nothing. `--activation N` makes one of its channels large, and the next layer small again. `--decoy N`
has the first fault, ten times over, in channels that nothing reads. Layer N is the node `/blockN/Conv`.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SIDE = 12
CLASSES = 8
# Each layer has channels that carry the signal, channels that nothing reads, and two that are equal.
SIGNAL, UNREAD, TWINS, CHANNELS = slice(0, 12), slice(12, 18), (18, 19), 20
# The mean of each channel, in standard deviations, so that the Relu rarely cuts.
OFFSET = 2.5


def images(random, count):
    blocks = random.uniform(20, 235, (count, 3, SIDE // 2, SIDE // 2))
    pixels = np.kron(blocks, np.ones((2, 2))) + random.normal(0, 30, (count, 3, SIDE, SIDE))
    return pixels.clip(0, 255).astype(np.uint8)


def patches(pixels):
    """What a 2x2 convolution with a stride of 2 sees, a row for each place."""
    cut = (pixels / 255).reshape(len(pixels), 3, SIDE // 2, 2, SIDE // 2, 2)
    return cut.transpose(0, 2, 4, 1, 3, 5).reshape(-1, 12)


def sound_layers(random, depth, rows):
    """Each layer turns the signal, which neither grows nor shrinks an error. Returns them, and the last one's rows."""
    layers = []
    for _ in range(depth):
        weights = np.zeros((CHANNELS, rows.shape[1]))
        weights[:, SIGNAL] = random.normal(0, 0.3, (CHANNELS, 12))
        weights[SIGNAL, SIGNAL] = np.linalg.svd(random.normal(size=(12, 12)))[0]
        weights[TWINS[1]] = weights[TWINS[0]]
        weights /= (rows @ weights.T).std(axis=0)[:, None]
        bias = OFFSET - (rows @ weights.T).mean(axis=0)
        layers.append({"weights": weights, "bias": bias})
        rows = np.maximum(rows @ weights.T + bias, 0)
    return layers, rows


def head(random, rows, count):
    features = rows.reshape(count, -1, CHANNELS).transpose(0, 2, 1)
    weights = random.normal(size=(CLASSES, *features.shape[1:]))
    weights[:, SIGNAL.stop :] = 0
    weights = weights.reshape(CLASSES, -1)
    weights /= (features.reshape(count, -1) @ weights.T).std()
    return {"weights": weights, "bias": -(features.reshape(count, -1) @ weights.T).mean(axis=0)}


def add_cancelling_weights(layer, channels, factor):
    large = factor * np.abs(layer["weights"][channels]).max(axis=1)
    layer["weights"][channels, TWINS[0]] += large
    layer["weights"][channels, TWINS[1]] -= large


def enlarge_channel(layer, following, factor):
    layer["weights"][0] *= factor
    layer["bias"][0] *= factor
    following["weights"][:, 0] /= factor


def save(layers, last, path):
    nodes, constants = [], []

    def add(operator, name, source, layer=None, **attributes):
        inputs = [source]
        for part, values in (layer or {}).items():
            constants.append(numpy_helper.from_array(values.astype(np.float32), f"{name}.{part}"))
            inputs.append(constants[-1].name)
        nodes.append(helper.make_node(operator, inputs, [f"{name}_output_0"], name, **attributes))
        return nodes[-1].output[0]

    tensor = "image"
    for index, layer in enumerate(layers):
        side = 1 if index else 2
        shaped = layer | {"weights": layer["weights"].reshape(CHANNELS, -1, side, side)}
        tensor = add("Conv", f"/block{index}/Conv", tensor, shaped, kernel_shape=[side] * 2, strides=[side] * 2)
        tensor = add("Relu", f"/block{index}/Relu", tensor)
    add("Gemm", "/head/Gemm", add("Flatten", "/head/Flatten", tensor), last, transB=1)
    nodes[-1].output[0] = "scores"
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, SIDE, SIDE])
    scores = helper.make_tensor_value_info("scores", TensorProto.FLOAT, [1, CLASSES])
    graph = helper.make_graph(nodes, "planted", [image], [scores], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=7), path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--depth", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--samples", type=int, default=64)
    parser.add_argument("--decoy-factor", type=int, default=600)
    for fault in ("--weights", "--activation", "--decoy"):
        parser.add_argument(fault, type=int, nargs="+", default=[])
    arguments = parser.parse_args()
    random = np.random.default_rng(arguments.seed)
    calibration = images(random, 48)
    layers, rows = sound_layers(random, arguments.depth, patches(calibration))
    last = head(random, rows, len(calibration))
    for index in arguments.weights:
        add_cancelling_weights(layers[index], SIGNAL, 60)
    for index in arguments.activation:
        enlarge_channel(layers[index], layers[index + 1], 100)
    for index in arguments.decoy:
        add_cancelling_weights(layers[index], UNREAD, arguments.decoy_factor)
    arguments.out.mkdir(parents=True, exist_ok=True)
    save(layers, last, arguments.out / "model.onnx")
    np.save(arguments.out / "calibration.npy", calibration)
    np.save(arguments.out / "samples.npy", images(random, arguments.samples))


if __name__ == "__main__":
    main()
