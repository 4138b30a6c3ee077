"""convert_ncnn.py FOLDER INPUTS_JSON: converts FOLDER/model.onnx with pnnx, into the current folder, and runs it once.

pnnx exits 0 from much that it cannot convert, so this feeds it only what it handles, and checks what comes out.
"""

import json
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from harness import explained
from interchange import Array, Input
from run_ncnn import BLOBS, Model

# The `batch_index` of a blob that has no batch.
NO_BATCH = 233
MAX_RANK = 4
# The random integers with which pnnx runs a model are below this.
TRACED_ROWS = 11
# These only move values about, whatever their type.
MOVING_OPERATORS = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Expand"}


def opened(folder: Path) -> onnx.ModelProto:
    """With its weights inside, since pnnx reads an external file only if that has one particular name."""
    if sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) >= onnx.checker.MAXIMUM_PROTOBUF:
        sys.exit("error: pnnx is given the model as one file, which cannot pass 2 GiB")
    return onnx.load(folder / "model.onnx")


def blob_type(one: Input, graph: onnx.GraphProto) -> str:
    """ncnn has only floats, and the 32-bit row numbers of an embedding. It has no operator that casts."""
    if one.type == np.float32:
        return "float32"
    types = set()
    waiting = [one.name]
    while waiting:
        name = waiting.pop()
        for node in (node for node in graph.node if name in node.input and node.op_type != "Shape"):
            if node.op_type in MOVING_OPERATORS and node.input[0] == name:
                waiting.extend(node.output)
            elif node.op_type == "Gather" and node.input[1] == name:
                types.add("int32")
            elif node.op_type == "Cast" and onnx.helper.get_node_attr_value(node, "to") == onnx.TensorProto.FLOAT:
                types.add("float32")
            else:
                user = f"{node.op_type} `{node.name or node.output[0]}`"
                sys.exit(f"error: ncnn computes only on floats, and {user} takes the {one.type} input `{one.name}`")
    if len(types) > 1:
        sys.exit(f"error: ncnn cannot take the input `{one.name}` both as row numbers and as floats")
    return types.pop() if types else "float32"


def make_float(name: str, graph: onnx.GraphProto) -> None:
    """The input's casts then do nothing, and pnnx drops them."""
    next(one for one in graph.input if one.name == name).type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    del graph.value_info[:]


def pad_small_tables(graph: onnx.GraphProto) -> None:
    """pnnx looks up random rows whatever input it is given, and crashes on a table that lacks them."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    constants = {node.output[0] for node in graph.node if node.op_type == "Constant"}.union(stored)
    for node in graph.node:
        if node.op_type != "Gather" or node.input[0] not in stored or node.input[1] in constants:
            continue
        table = stored[node.input[0]]
        is_by_row = all(attribute.i == 0 for attribute in node.attribute)
        is_shared = any(table.name in other.input for other in graph.node if other.op_type != "Gather")
        if is_by_row and not is_shared and len(table.dims) == 2 and table.dims[0] < TRACED_ROWS:
            padded = np.pad(onnx.numpy_helper.to_array(table), [(0, TRACED_ROWS - table.dims[0]), (0, 0)])
            table.CopyFrom(onnx.numpy_helper.from_array(padded, table.name))


def example(one: Input, stored_type: str) -> Array:
    """It gives pnnx the input's shape and type, and is what the converted model is tried on."""
    if stored_type == "int32":
        return np.zeros(one.shape, one.type)
    return np.ones(one.shape, np.float32)


def run_pnnx(examples: list[Array]) -> None:
    files = [f"example{index}.npy" for index in range(len(examples))]
    for file, values in zip(files, examples, strict=True):
        np.save(file, values)
    options = ["fp16=0", "ncnnparam=model.param", "ncnnbin=model.bin", f"input={','.join(files)}"]
    status = subprocess.run(["pnnx", "model.onnx", *options], check=False).returncode
    if status != 0:
        ending = f"crashed with {signal.Signals(-status).name}" if status < 0 else f"exited with {status}"
        sys.exit(f"error: pnnx {ending}")


def batch_axes() -> dict[str, int | None]:
    """For each input's and output's blob. pnnx says it only in the example program that it writes."""
    program = Path("model_ncnn.py").read_text()
    found = re.findall(r"\b((?:in|out)\d+)\.numpy\((?:\), )?batch_index=(\d+)", program)
    return {blob: None if int(axis) == NO_BATCH else int(axis) for blob, axis in found}


def describe_blobs(inputs: list[Input], types: list[str], outputs: list[str]) -> dict[str, Any]:
    axes = batch_axes()
    described: dict[str, Any] = {"inputs": {}, "outputs": {}}
    for index, one in enumerate(inputs):
        blob = f"in{index}"
        if blob not in axes:
            sys.exit(f"error: pnnx kept {index} of the model's {len(inputs)} inputs; remove those that nothing uses")
        if len(one.shape) - (axes[blob] is not None) > MAX_RANK:
            sys.exit(f"error: ncnn takes {MAX_RANK} dimensions and a batch, and the input `{one.name}` is {one.shape}")
        described["inputs"][one.name] = {"blob": blob, "type": types[index], "batch_axis": axes[blob]}
    for index, name in enumerate(outputs):
        if f"out{index}" not in axes:
            sys.exit(f"error: pnnx lost the output `{name}`")
        described["outputs"][f"out{index}"] = axes[f"out{index}"]
    return described


def main() -> None:
    folder, stated = sys.argv[1:]
    inputs = [Input(one) for one in json.loads(stated)]
    with explained("the model cannot be read"):
        model = opened(Path(folder))
    types = [blob_type(one, model.graph) for one in inputs]
    for one, stored_type in zip(inputs, types, strict=True):
        if stored_type == "float32" and one.type != np.float32:
            make_float(one.name, model.graph)
    pad_small_tables(model.graph)
    onnx.save(model, "model.onnx")
    examples = list(map(example, inputs, types))
    run_pnnx(examples)

    blobs = describe_blobs(inputs, types, [output.name for output in model.graph.output])
    Path(BLOBS).write_text(json.dumps(blobs))
    with explained("the converted model did not run"):
        converted = Model(".", threads=1)
        mats = list(map(converted.as_mat, converted.inputs, examples))
        outputs: Sequence[Any] = converted.runner(dict.fromkeys(converted.outputs))(*mats)
    # A batch of one needs no unpacking.
    for blob, mat in zip(converted.outputs, outputs, strict=True):
        if mat.n == 1:
            blobs["outputs"][blob] = None
    Path(BLOBS).write_text(json.dumps(blobs))


if __name__ == "__main__":
    main()
