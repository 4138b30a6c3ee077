"""Which of a .tflite file's tensors stands for each of the model's inputs and outputs, and in which layout.

The conversion finds this out once and writes it beside the file, so that the runner guesses nothing. The first line
has the counts of inputs and outputs. Then each has a line with its position, or -1, and 1 for channels last.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from interchange import Array, Input

FILE = "mapping.txt"


@dataclass
class Place:
    # Among the file's inputs or outputs. None for an input that the converter dropped because nothing reads it.
    position: int | None
    # Whether the file has the model's second dimension last.
    channels_last: bool = False


@dataclass
class Mapping:
    """A place for each of the model's inputs and outputs, in the model's order."""

    inputs: list[Place]
    outputs: list[Place]

    @staticmethod
    def unchanged(interpreter: Any) -> Mapping:
        inputs = [Place(position) for position in range(len(interpreter.get_input_details()))]
        outputs = [Place(position) for position in range(len(interpreter.get_output_details()))]
        return Mapping(inputs, outputs)

    @staticmethod
    def read(folder: str | Path, interpreter: Any) -> Mapping:
        path = Path(folder, FILE)
        if not path.exists():
            return Mapping.unchanged(interpreter)
        (input_count, _), *rows = [[int(word) for word in line.split()] for line in path.read_text().splitlines()]
        places = [Place(None if position < 0 else position, bool(moved)) for position, moved in rows]
        return Mapping(places[:input_count], places[input_count:])

    def write(self, folder: str | Path, interpreter: Any) -> None:
        """Writes nothing where the file is the model itself, so that `model_bytes` is that file's size."""
        if self == Mapping.unchanged(interpreter):
            return
        lines = [f"{len(self.inputs)} {len(self.outputs)}\n"]
        for place in self.inputs + self.outputs:
            lines.append(f"{-1 if place.position is None else place.position} {place.channels_last:d}\n")
        Path(folder, FILE).write_text("".join(lines))


def moved_last(shape: list[int]) -> list[int]:
    return [*shape[:1], *shape[2:], *shape[1:2]]


def layouts_that_fit(in_model: list[int], in_file: list[int]) -> list[bool]:
    """The values of `channels_last` that give the file's shape, where -1 fits any size.

    There are two only if they put the values in different orders.
    """
    moves_values = len(in_model) > 2 and in_model[1] != 1 and bool(without_ones(in_model[2:]))
    fits_moved = are_alike(moved_last(in_model), in_file)
    fits_as_is = are_alike(in_model, in_file) or without_ones(in_model) == without_ones(in_file)
    layouts = [False] if fits_as_is or (fits_moved and not moves_values) else []
    if fits_moved and moves_values:
        layouts.append(True)
    return layouts


def are_alike(one: list[int], other: list[int]) -> bool:
    if len(one) != len(other):
        return False
    return all(size == other[axis] or -1 in (size, other[axis]) for axis, size in enumerate(one))


def without_ones(shape: list[int]) -> list[int]:
    return [size for size in shape if size != 1]


def shape_in_file(one: Input, place: Place, details: dict[str, Any]) -> list[int]:
    """The shape to give an input of the file that has dynamic sizes."""
    fixed = details["shape_signature"].tolist()
    moved = moved_last(one.shape)
    # With one channel both layouts hold the same values, so the file's fixed sizes choose.
    for shape in [moved] if place.channels_last else [one.shape, moved]:
        if are_alike(shape, fixed):
            return shape
    raise SystemExit(f"error: input {one.name} has the shape {one.shape}, and the .tflite file takes {fixed}")


def to_file(tensor: Array, place: Place, details: dict[str, Any]) -> Array:
    """One of the model's inputs, as the file takes it."""
    if place.channels_last:
        tensor = np.moveaxis(tensor, 1, -1)
    scale, zero_point = details["quantization"]
    if scale and tensor.dtype.kind == "f" and np.dtype(details["dtype"]).kind != "f":
        limits = np.iinfo(details["dtype"])
        tensor = (np.round(tensor / scale) + zero_point).clip(limits.min, limits.max)
    return np.asarray(tensor, details["dtype"], order="C").reshape(details["shape"])


def from_file(tensor: Array, place: Place, details: dict[str, Any]) -> Array:
    """One of the file's outputs, as the model gives it: in real numbers, and in the model's layout."""
    scale, zero_point = details["quantization"]
    if scale and tensor.dtype.kind in "iu":
        tensor = (tensor.astype(np.float32) - zero_point) * np.float32(scale)
    return np.moveaxis(tensor, -1, 1) if place.channels_last else tensor
