"""from_tflite.py FILE MODEL TENSORS OUT: takes a .tflite file as it is, and checks that LiteRT can run it.

MODEL is the templates' `model`, and TENSORS the option `tensors`, both as JSON. A model that also has an ONNX file is
described by that one, so its inputs and outputs must be found among this file's. Names and shapes decide that where
they can, and otherwise the recipe has to.
"""

import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import c_api
import graph
import mapping
import numpy as np
from ai_edge_litert.tools import flatbuffer_utils
from harness import explained
from interchange import Input
from mapping import Mapping, Place
from run_litert import Session, open_file

KEYS = {"name": str, "channels_last": bool}


@dataclass
class Tensor:
    """An input or output of the .tflite file."""

    position: int
    # Its own, and those that signatures give it.
    names: list[str]
    shape: list[int]


def tensors_of(model: Any, side: str) -> list[Tensor]:
    """`side` is `inputs` or `outputs`."""
    main = model.subgraphs[0]
    signatures = [signature for signature in model.signatureDefs or [] if signature.subgraphIndex == 0]
    entries = [entry for signature in signatures for entry in getattr(signature, side) or []]
    tensors = []
    for position, index in enumerate(getattr(main, side)):
        tensor = main.tensors[index]
        names = [tensor.name or b"", *(entry.name for entry in entries if entry.tensorIndex == index)]
        signature = [] if tensor.shapeSignature is None else [int(size) for size in tensor.shapeSignature]
        tensors.append(Tensor(position, [name.decode() for name in names], signature or graph.shape_of(tensor)))
    return tensors


def ask(problem: str, name: str, key: str, value: object) -> NoReturn:
    line = f"options: {{litert: {{tensors: {{{json.dumps(name)}: {{{key}: {json.dumps(value)}}}}}}}}}"
    sys.exit(f"error: {problem}; say which in the model, as in `{line}`")


def layouts(shape: list[int] | None, tensor: Tensor) -> list[bool]:
    """An output's shape is None where the ONNX file leaves it out."""
    if shape is None:
        shape = [*tensor.shape[:1], *tensor.shape[-1:], *tensor.shape[1:-1]]
        return [False, True] if True in mapping.layouts_that_fit(shape, tensor.shape) else [False]
    return mapping.layouts_that_fit(shape, tensor.shape)


def find_tensor(name: str, shape: list[int] | None, tensors: list[Tensor], stated: dict[str, Any]) -> Tensor:
    wanted = stated.get("name", name)
    named = [tensor for tensor in tensors if wanted in tensor.names]
    if named:
        return named[0]
    known = ", ".join(f"{tensor.names[0]} {tensor.shape}" for tensor in tensors)
    if "name" in stated:
        sys.exit(f"error: the .tflite file has no tensor `{wanted}` for {name}, only {known}")
    fitting = [tensor for tensor in tensors if layouts(shape, tensor)]
    if not fitting:
        sys.exit(f"error: the ONNX file has {name} {shape}, and nothing in the .tflite file fits it: {known}")
    if len(fitting) > 1:
        candidates = ", ".join(tensor.names[0] for tensor in fitting)
        ask(
            f"the ONNX file's {name} could be any of the .tflite file's {candidates}", name, "name", fitting[0].names[0]
        )
    return fitting[0]


def find_places(described: list[dict[str, Any]], tensors: list[Tensor], stated: dict[str, Any]) -> list[Place]:
    places: dict[str, Place] = {}
    for one in described:
        name = one["name"]
        shape = None if one["shape"] is None else [-1 if size is None else size for size in one["shape"]]
        tensor = find_tensor(name, shape, tensors, stated.get(name, {}))
        for other, place in places.items():
            if place.position == tensor.position:
                sys.exit(f"error: both {other} and {name} would be the .tflite file's {tensor.names[0]}")
        possible = layouts(shape, tensor)
        chosen = stated.get(name, {}).get("channels_last")
        if not possible:
            sys.exit(f"error: {name} has the shape {shape} in the ONNX file, and {tensor.shape} in the .tflite file")
        if chosen is None and len(possible) > 1:
            problem = f"the shape {tensor.shape} does not show whether the .tflite file has {name} with channels last"
            ask(problem, name, "channels_last", True)
        places[name] = Place(tensor.position, possible[0] if len(possible) == 1 else bool(chosen))
    return list(places.values())


def check_option(stated: Any, model: dict[str, Any]) -> None:
    if stated and model["described_by"] == "tflite":
        sys.exit(
            "error: the option `tensors` pairs an ONNX file's tensors with a .tflite file's, and there is no `onnx`"
        )
    names = [one["name"] for one in model["inputs"] + model["outputs"]]
    if not isinstance(stated, dict):
        sys.exit(f"error: the option `tensors` is a map from these names: {', '.join(names)}")
    for name, keys in stated.items():
        if name not in names:
            sys.exit(f"error: the option `tensors` names `{name}`, and the ONNX file has {', '.join(names)}")
        if not isinstance(keys, dict) or not all(type(value) is KEYS.get(key) for key, value in keys.items()):
            sys.exit(f"error: `{name}` under `tensors` takes `name`, a text, and `channels_last`, true or false")


def check_inputs(interpreter: Any, inputs: list[Input], places: list[Place]) -> None:
    for position, details in enumerate(interpreter.get_input_details()):
        one = next((inputs[index] for index, place in enumerate(places) if place.position == position), None)
        if one is None:
            sys.exit(f"error: the .tflite file has an input `{details['name']}` that the ONNX file lacks")
        taken = np.dtype(details["dtype"])
        stands_for_reals = taken.kind == "f" or details["quantization"][0] != 0
        holds_indices = one.type.kind == taken.kind == "i" and taken.itemsize >= 4
        if not (taken == one.type or holds_indices or (one.type.kind == "f" and stands_for_reals)):
            sys.exit(
                f"error: input {one.name} is {one.type} in the ONNX file and {taken} in the .tflite file, and nothing "
                "says how one becomes the other; state the .tflite file as a model of its own"
            )


def main() -> None:
    source, described, option, out = sys.argv[1:]
    model, stated = json.loads(described), json.loads(option)
    check_option(stated, model)
    inputs = [Input(one) for one in model["inputs"]]
    path = Path(out, "model.tflite")
    shutil.copyfile(source, path)
    with explained("LiteRT cannot load the .tflite file"):
        interpreter = open_file(path)
        content = flatbuffer_utils.read_model(path)
        places = Mapping.unchanged(interpreter)
        if model["described_by"] != "tflite":
            places.inputs = find_places(model["inputs"], tensors_of(content, "inputs"), stated)
            places.outputs = find_places(model["outputs"], tensors_of(content, "outputs"), stated)
            check_inputs(interpreter, inputs, places.inputs)
        Session(interpreter, places, inputs)
    places.write(out, interpreter)
    c_api.mark_if_unfit(out, interpreter)
    if model["precision"].startswith("int"):
        graph.print_quantised_share(content)


if __name__ == "__main__":
    main()
