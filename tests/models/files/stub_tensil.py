"""Stands in for `tensil compile` and `tensil emulate`, and computes a model as Tensil's ONNX front end would.

It keeps what that does in silence: the channels stay last through Flatten, Softmax is a copy, and attributes that the
compiler does not read are not read here. Where the compiler stops, a missing key stops this. The arithmetic is in floats.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper


def windows(x, kernel, strides):
    """Of a map H x W x C, as rows x columns x C x kernel."""
    return sliding_window_view(x, kernel, (0, 1))[:: strides[0], :: strides[1]]


def enlarged(x, axis, factor):
    centres = (np.arange(int(x.shape[axis] * factor)) + 0.5) / factor - 0.5
    return np.apply_along_axis(lambda line: np.interp(centres, np.arange(len(line)), line), axis, x)


def compute(model, given):
    """Every tensor by name. A map is H x W x C, and a row has one axis."""
    if model.opset_import[0].version not in (9, 10):
        sys.exit(f"Error: ONNX opset {model.opset_import[0].version} is not supported. Supported range is [9, 10].")
    names = [node.name for node in model.graph.node]
    assert all(names) and len(set(names)) == len(names)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    (start,) = model.graph.input
    known = {start.name: given}
    for node in model.graph.node:
        attributes = {one.name: helper.get_attribute_value(one) for one in node.attribute}
        known[node.output[0]] = compute_node(node, attributes, known, constants)
    return known


def compute_node(node, attributes, known, constants):
    x = known[node.input[0]]
    weights = [constants.get(name) for name in node.input[1:]]
    match node.op_type:
        case "Conv":
            assert attributes.get("group", 1) == 1 and "auto_pad" not in attributes
            top, left, bottom, right = attributes.get("pads", [0] * 4)
            x = np.pad(x, [(top, bottom), (left, right), (0, 0)])
            seen = windows(x, weights[0].shape[2:], attributes.get("strides", [1, 1]))
            return np.einsum("rcikl,oikl->rco", seen, weights[0]) + sum(weights[1:])
        case "Gemm":
            assert x.ndim == 1 and all(bias.ndim == 1 for bias in weights[1:])
            return x @ (weights[0].T if attributes.get("transB") else weights[0]) + sum(weights[1:])
        case "Flatten":
            assert attributes["axis"] == 1 and (x.size >= 8 or x.shape[:2] != (1, 1)), "its addresses would be invalid"
            return x.ravel()
        case "Squeeze":
            assert attributes["axes"] == [2, 3] and x.shape[:2] == (1, 1)
            return x.ravel()
        case "Pad":
            _, _, top, left, _, _, bottom, right = attributes["pads"]
            return np.pad(x, [(top, bottom), (left, right), (0, 0)])
        case "MaxPool":
            return windows(x, attributes["kernel_shape"], attributes["strides"]).max((3, 4))
        case "AveragePool":
            strides = attributes["strides"]
            return windows(x, attributes["kernel_shape"], strides).sum((3, 4)) / np.prod(strides)
        case "GlobalAveragePool":
            return x.mean((0, 1), keepdims=True)
        case "BatchNormalization":
            assert x.ndim == 3
            scale, offset, mean, variance = weights
            return (x - mean) / np.sqrt(variance + attributes["epsilon"]) * scale + offset
        case "Relu":
            return np.maximum(x, 0)
        case "LeakyRelu":
            return np.maximum(x, x * attributes["alpha"])
        case "Clip":
            return x.clip(attributes["min"], attributes["max"])
        case "Softmax":
            return x
        case "Add" | "Sub" | "Mul":
            other = known[node.input[1]] if weights[0] is None else np.moveaxis(weights[0], 1, -1)[0]
            assert other.shape == x.shape
            return {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}[node.op_type](x, other)
        case "Concat":
            assert attributes["axis"] == 1 and x.ndim == 3
            return np.concatenate([known[name] for name in node.input], -1)
        case "Resize":
            assert attributes["mode"] == b"linear"
            return enlarged(enlarged(x, 0, weights[0][2]), 1, weights[0][3])
    sys.exit(f"Error: Unsupported op {node.op_type} ({node.name})")


def input_shape(model):
    _, channels, *sizes = (size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim)
    return (*sizes, channels)


def vectors_of(tensor, width):
    pixels = tensor.reshape(-1, tensor.shape[-1])
    return np.pad(pixels, [(0, 0), (0, -tensor.shape[-1] % width)]).reshape(-1, width)


def compile_model(path, architecture, names, stem):
    """The program is the ONNX file itself. An output of several vectors lies in two pieces, as freed memory makes it."""
    model, width = onnx.load(path), architecture["array_size"]
    given = np.zeros(input_shape(model))
    known = compute(model, given)
    inputs = [{"name": model.graph.input[0].name, "base": 0, "size": len(vectors_of(given, width))}]
    outputs, base = [], inputs[0]["size"]
    for name in reversed(names):
        size = len(vectors_of(known[name], width))
        for part in filter(None, [size // 2, size - size // 2]):
            outputs.append({"name": name, "base": base, "size": part})
            base += part + 1
    program = Path(path).read_bytes()
    manifest = {
        "name": stem.name,
        "prog": {"file_name": f"{stem.name}.tprog", "size": len(program)},
        "consts": [{"file_name": f"{stem.name}.tdata", "base": 0, "size": 0}],
        "inputs": inputs,
        "outputs": outputs,
        "arch": architecture,
        "load_consts_to_local": False,
    }
    stem.with_suffix(".tmodel").write_text(json.dumps(manifest))
    stem.with_suffix(".tprog").write_bytes(program)
    stem.with_suffix(".tdata").write_bytes(b"\0\0")


def run(manifest, program, vectors):
    """The vectors of each of the manifest's outputs."""
    model, width = onnx.load_from_string(program), manifest["arch"]["array_size"]
    shape = input_shape(model)
    assert vectors.shape == (manifest["inputs"][0]["size"], width)
    known = compute(model, vectors.reshape(*shape[:-1], -1)[..., : shape[-1]])
    left = {piece["name"]: vectors_of(known[piece["name"]], width) for piece in manifest["outputs"]}
    pieces = []
    for piece in manifest["outputs"]:
        taken, left[piece["name"]] = np.split(left[piece["name"]], [piece["size"]])
        pieces.append(taken)
    return pieces


def main():
    options = dict(zip(sys.argv[2::2], sys.argv[3::2], strict=True))
    if sys.argv[1] == "compile":
        stem = Path(options["-t"], f"{Path(options['-m']).stem}_onnx_{Path(options['-a']).stem}")
        compile_model(options["-m"], json.loads(Path(options["-a"]).read_text()), options["-o"].split(","), stem)
        print("Total number of instructions:  1,234")
        return
    manifest = json.loads(Path(options["-m"]).read_text())
    program = Path(manifest["prog"]["file_name"]).read_bytes()
    given = np.split(np.loadtxt(options["-i"], delimiter=",", ndmin=2), int(options["-r"]))
    runs = [run(manifest, program, vectors) for vectors in given]
    for index, path in enumerate(options["-o"].split(",")):
        np.savetxt(path, np.concatenate([pieces[index] for pieces in runs]), delimiter=",", newline="\r\n")


if __name__ == "__main__":
    main()
