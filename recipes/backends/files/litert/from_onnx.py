"""from_onnx.py MODEL INPUTS OUT: converts an ONNX model to a float .tflite file with onnx2tf.

INPUTS is the model's inputs as JSON. onnx2tf may move channels last, and reorder or drop tensors. The inputs' layouts
are dictated to it. Those of the outputs are found by running both files on the same values.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import c_api
import mapping
import numpy as np
import onnx
import onnx2tf
import onnxruntime
from harness import explained
from interchange import Array, Input
from mapping import Mapping, Place
from run_litert import Session, open_file

WORKING_COPY = "model.onnx"
MAX_BYTES = 2**31


def write_working_copy(source: str, inputs: list[Input]) -> Any:
    """One file with fixed input sizes, since onnx2tf rewrites what it is given. Returns its graph."""
    model = onnx.load(source)
    if sum(len(weight.raw_data) for weight in model.graph.initializer) >= MAX_BYTES:
        sys.exit("error: the model's weights pass 2 GiB, which is more than onnx2tf can write to a .tflite file")
    # A later IR version only adds types, and an operator that needs one is refused by name.
    model.ir_version = min(model.ir_version, onnx.IR_VERSION)
    shapes = {one.name: one.shape for one in inputs}
    for value in model.graph.input:
        if value.name in shapes:
            element = value.type.tensor_type.elem_type
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shapes[value.name]))
    # onnx2tf names tensors after nodes, and would number the nameless ones, which a profile could not trace back.
    for node in model.graph.node:
        node.name = node.name or node.output[0]
    onnx.save(model, WORKING_COPY)
    return model.graph


def moves_channels(one: Input, graph: Any) -> bool:
    """LiteRT's convolutions have their channels last, so an input that feeds one saves a transposition that way."""
    if len(one.shape) not in (3, 4, 5):
        return False
    if one.is_image:
        return one.layout == "nchw"
    return any(node.op_type == "Conv" and node.input[0] == one.name for node in graph.node)


def position_of(name: str, tensors: list[dict[str, Any]]) -> int | None:
    names = [details["name"] for details in tensors]
    renamed = name.replace(":", "__")
    return names.index(renamed) if renamed in names else None


def probe(one: Input, generator: np.random.RandomState) -> Array:
    """A sample without any symmetry, so that only the right layout gives the ONNX model's outputs."""
    if one.fill is not None:
        return np.full(one.shape, one.fill)
    if one.is_image:
        return generator.randint(0, 256, one.shape, np.uint8)
    if one.type.kind == "f":
        return np.asarray(generator.uniform(0.1, 1, one.shape), np.float32)
    return np.asarray(generator.randint(0, one.limit or 2, one.shape), one.type)


def has_channels_last(name: str, wanted: Array, found: Array) -> bool:
    fits = mapping.layouts_that_fit(list(wanted.shape), list(found.shape))
    if not fits:
        sys.exit(f"error: onnx2tf changed the shape of output {name} from {list(wanted.shape)} to {list(found.shape)}")
    if len(fits) == 1:
        return fits[0]
    return distance(np.moveaxis(found, -1, 1), wanted) < distance(found, wanted)


def distance(found: Array, wanted: Array) -> float:
    return float(np.nansum(np.abs(found.astype(np.float64) - wanted)))


def find_mapping(interpreter: Any, inputs: list[Input], moved: list[str], reference: Any) -> Mapping:
    names = [output.name for output in reference.get_outputs()]
    places = Mapping(
        [Place(position_of(one.name, interpreter.get_input_details()), one.name in moved) for one in inputs],
        [Place(position_of(name, interpreter.get_output_details())) for name in names],
    )
    for position, details in enumerate(interpreter.get_input_details()):
        if all(place.position != position for place in places.inputs):
            sys.exit(f"error: onnx2tf gave the model an input `{details['name']}` that the ONNX file lacks")
    for name, place in zip(names, places.outputs, strict=True):
        if place.position is None:
            sys.exit(f"error: onnx2tf lost the output `{name}`")

    generator = np.random.RandomState(0)
    samples = [probe(one, generator) for one in inputs]
    feed = {one.name: one.normalised(sample) for one, sample in zip(inputs, samples, strict=True)}
    wanted = reference.run(names, feed)
    session = Session(interpreter, places, inputs)
    found = list(session.run(*map(session.prepare, inputs, samples)))
    for index, place in enumerate(places.outputs):
        place.channels_last = has_channels_last(names[index], wanted[index], found[index])
    return places


def check_input_shapes(interpreter: Any, inputs: list[Input], moved: list[str]) -> None:
    tensors = interpreter.get_input_details()
    for one in inputs:
        position = position_of(one.name, tensors)
        asked = mapping.moved_last(one.shape) if one.name in moved else one.shape
        if position is not None and (tensors[position]["shape"].tolist() or [1]) != (asked or [1]):
            sys.exit(f"error: onnx2tf gave input {one.name} the shape {tensors[position]['shape']}, and not {asked}")


def main() -> None:
    source, described, out = sys.argv[1:]
    inputs = [Input(one) for one in json.loads(described)]
    with explained("onnx2tf cannot read the model"):
        graph = write_working_copy(source, inputs)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        reference = onnxruntime.InferenceSession(WORKING_COPY, options, ["CPUExecutionProvider"])
    moved = [one.name for one in inputs if moves_channels(one, graph)]
    kept = [one.name.replace(":", "__") for one in inputs if one.name not in moved]
    with explained("onnx2tf cannot convert the model"):
        onnx2tf.convert(
            input_onnx_file_path=WORKING_COPY,
            output_folder_path="converted",
            keep_shape_absolutely_input_names=kept,
            verbosity="warn",
        )
    path = Path(out, "model.tflite")
    shutil.move("converted/model_float32.tflite", path)
    with explained("LiteRT cannot run what onnx2tf made"):
        interpreter = open_file(path)
        check_input_shapes(interpreter, inputs, moved)
        places = find_mapping(interpreter, inputs, moved, reference)
        places.write(out, interpreter)
        c_api.mark_if_unfit(out, Session(open_file(path), places, inputs).interpreter)


if __name__ == "__main__":
    main()
