"""What one output of a model is: the kind that its recipe states, or else one that the float model makes certain."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from interchange import Array, Input

OWN_SCORE = "give the model a `score` of its own, or the benchmark `accuracy: {metric: output_error}`"
CLASS_SCORE_NAMES = {"logits", "probs", "probabilities"}
# A shorter vector of length 1 is more likely a direction or a rotation.
MIN_EMBEDDING = 16
# A longer vector is one quantity, such as features. A shorter one may hold several, each in its own unit.
MAX_QUANTITIES = 16
# With fewer samples, a value may be small by chance.
MIN_SAMPLES_FOR_UNITS = 16
# A value this many times smaller than its neighbours has only a few of int8's steps.
SMALL_RATIO = 32
# Beside scores from 0 to 1, values from here on are taken for pixels.
MIN_PIXELS = 8
# How far outside 0 to 1 a quantised probability may lie.
SLACK = 0.05


@dataclass
class Unreadable(Exception):
    """Outputs that cannot be read as the recipe or the labels need them."""

    message: str
    help: str


@dataclass
class Choice:
    """How an output's scores choose a class: the best of `classes` that lie `stride` apart, or one against a bound."""

    classes: int
    stride: int = 1
    threshold: float | None = None


@dataclass
class Apart:
    """Channels that are judged apart from the rest, whose larger numbers would hide their errors."""

    # Value `n` of a row belongs to channel `n // stride % len(channels)`.
    channels: list[bool]
    stride: int
    are_probabilities: bool


@dataclass
class Output:
    """One of the float model's outputs. `values` has a row for each sample."""

    name: str
    values: Array
    is_integer: bool
    # How many more rows a runner gives, for the repeats that fill the last batch.
    filler: int
    # If its size depends on the data: how many values each row has before its padding.
    lengths: list[int] | None
    operator: str = ""
    stated: Mapping[str, Any] = field(default_factory=dict)
    kind: str | None = None
    # `None` for class numbers, also in a mask.
    choice: Choice | None = None
    apart: Apart | None = None

    @property
    def sizes(self) -> list[int]:
        """The shape of a row, without the dimensions of 1 that some runtimes add."""
        return [size for size in self.values.shape[1:] if size != 1]

    @property
    def width(self) -> int:
        return math.prod(self.sizes)

    @property
    def rows(self) -> Array:
        return self.values.reshape(len(self.values), self.width)

    @property
    def is_vector(self) -> bool:
        return len(self.sizes) <= 1 and self.width > 0 and len(set(self.lengths or [])) <= 1

    def line(self, statement: str) -> str:
        """What a recipe would say to state this of it."""
        name = self.name if re.fullmatch(r"[A-Za-z_]\w*", self.name) else json.dumps(self.name)
        return f"`outputs: {{{name}: {statement}}}`"

    def described(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "kind": self.kind,
            "rows": len(self.values),
            "shape": self.values.shape[1:],
            "filler": self.filler,
            "lengths": self.lengths,
            "choice": asdict(self.choice) if self.choice else None,
            "apart": asdict(self.apart) if self.apart else None,
        }


def are_probabilities(values: Array) -> bool:
    return bool(values.min() >= -SLACK and values.max() <= 1 + SLACK)


def are_class_numbers(values: Array) -> bool:
    return all(bool((row >= 0).all() and (row == np.round(row)).all()) for row in values)


def sum_to_one(values: Array, axis: int) -> bool:
    return bool(values.min() >= 0 and np.allclose(values.sum(axis), 1, atol=1e-3))


def mask_choice(output: Output, image: Input | None) -> Choice | None:
    """A mask holds each pixel's class number, its score for one class, or its scores for each."""
    sizes = output.sizes
    if len(sizes) != 3:
        return None if are_class_numbers(output.values) else yes_or_no(output)
    if image is None:
        is_last = sizes[2] < sizes[0]
    else:
        height, width = image.size
        fits_first = sizes[1] * width == sizes[2] * height
        fits_last = sizes[0] * width == sizes[1] * height
        is_last = fits_last if fits_first != fits_last else image.layout == "nhwc"
    return Choice(sizes[2]) if is_last else Choice(sizes[0], stride=sizes[1] * sizes[2])


def yes_or_no(output: Output) -> Choice:
    return Choice(1, threshold=0.5 if are_probabilities(output.values) else 0)


def class_choice(output: Output) -> Choice:
    return Choice(output.width) if output.width > 1 else yes_or_no(output)


def certain_kind(output: Output, image: Input | None) -> str:
    """Only `values` cannot be wrong, so it stands wherever there is doubt."""
    if output.width == 0 or len(set(output.lengths or [])) > 1:
        return "values"
    if output.operator in ("ArgMax", "ArgMin") and are_class_numbers(output.values):
        return "class-numbers" if output.width == 1 else "mask"
    if output.operator == "TopK":
        return "class-numbers" if output.is_vector and are_class_numbers(output.values) else "values"
    if output.is_integer or output.width == 1:
        return "values"
    if output.is_vector:
        is_named = output.name.lower() in CLASS_SCORE_NAMES
        if is_named or output.operator in ("Softmax", "LogSoftmax") or sum_to_one(output.rows, 1):
            return "classes"
        if output.width >= MIN_EMBEDDING and np.allclose(np.linalg.norm(output.rows, axis=1), 1, atol=1e-3):
            return "embedding"
    choice = mask_choice(output, image) if image and len(output.sizes) == 3 else None
    if choice and sum_to_one(output.values.reshape(-1, choice.classes, choice.stride), 1):
        return "mask"
    return "values"


def small_channels(output: Output) -> Apart | None:
    """Finds scores beside pixels, as in a head for poses, and the small ones among a few quantities."""
    if output.is_integer or output.width < 2 or output.lengths is not None:
        return None
    if len(output.sizes) == 2:
        table = output.values.reshape(-1, *output.sizes)
        is_last = output.sizes[1] < output.sizes[0]
        others = (0, 1) if is_last else (0, 2)
        lowest = table.min(others)
        highest = table.max(others)
        scores = (lowest >= 0) & (highest <= 1)
        if scores.any() and highest.max() >= MIN_PIXELS:
            return Apart(scores.tolist(), 1 if is_last else output.sizes[1], are_probabilities=True)
    elif output.is_vector and output.width <= MAX_QUANTITIES and len(output.values) >= MIN_SAMPLES_FOR_UNITS:
        peaks = np.abs(output.rows).max(0)
        small = peaks * SMALL_RATIO < peaks.max()
        # Scores that all lie from 0 to 1 share a unit, and a rare class is no smaller quantity.
        if small.any() and not are_probabilities(output.rows):
            return Apart(small.tolist(), 1, are_probabilities=False)
    return None


def check_stated(output: Output, kind: str) -> None:
    shape = list(output.values.shape[1:])
    if kind in ("classes", "class-numbers") and not output.is_vector:
        problem = f"its shape {shape} is no list for each sample"
        instead = "mask" if len(output.sizes) in (2, 3) else "values"
    elif kind == "class-numbers" and not are_class_numbers(output.values):
        problem = "it holds fractions or negative numbers"
        instead = "classes"
    elif kind == "classes" and output.operator in ("ArgMax", "TopK"):
        problem = f"it comes from {output.operator}, and holds no score for each class"
        instead = "class-numbers" if are_class_numbers(output.values) else "values"
    elif kind == "mask" and (output.width == 0 or len(output.sizes) > 3 or len(set(output.lengths or [])) > 1):
        problem = f"its shape {shape} is no map of one size"
        instead = "values"
    else:
        return
    raise Unreadable(f"output `{output.name}` is stated as {kind}, but {problem}", f"write {output.line(instead)}")


def settle(output: Output, image: Input | None) -> None:
    """Gives a kind to an output that is no part of a detector's head. Labels may yet make it the classes."""
    if output.kind:
        return
    if stated := output.stated.get("kind"):
        check_stated(output, stated)
    output.kind = stated or certain_kind(output, image)
    if output.kind == "classes":
        output.choice = class_choice(output)
    elif output.kind == "mask" and output.operator not in ("ArgMax", "ArgMin"):
        output.choice = mask_choice(output, image)
    elif output.kind == "values":
        output.apart = small_channels(output)
