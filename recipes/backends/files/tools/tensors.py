"""Describes samples to the native runner, in `tensors.txt`. Its format is in the runner's `samples.c`."""

from __future__ import annotations

import json
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from interchange import Array, Input, Samples, samples_file

FORM_FILE = "form.json"


@dataclass
class Form:
    """What a converted model takes: `normalised` as the model's own file does, or `uint8`, `float32` or `nv12` pixels."""

    values: str = "normalised"
    # `model` or `nhwc`.
    layout: str = "model"

    @staticmethod
    def read(folder: str | Path) -> Form:
        path = Path(folder, FORM_FILE)
        return Form(**json.loads(path.read_bytes())) if path.exists() else Form()

    def of(self, one: Input, sample: Array) -> Array:
        if self.values in ("uint8", "nv12") and not one.is_image:
            raise SystemExit(f"error: {self.values} is for images, and input {one.name} is not one")
        if self.values == "nv12":
            return one.nv12(sample)
        tensor = one.normalised(sample) if self.values == "normalised" else sample.astype(self.values)
        return one.nhwc(tensor) if self.layout == "nhwc" else tensor


def line(one: Input, tensor: Array, file: str, offset: int = 0, table: str = "-", axis: int = 0) -> str:
    if "\n" in one.name or "\0" in one.name:
        raise SystemExit(f"error: the name of input {one.name!r} holds a line break or a NUL")
    return " ".join(map(str, [file, offset, table, axis, tensor.dtype.name, tensor.ndim, *tensor.shape, one.name]))


def write_table(one: Input, form: Form, path: Path) -> None:
    """What each of a byte's values becomes, in each channel."""
    shape = [one.channels if axis == one.channel_axis else 1 for axis in range(len(one.shape))]
    columns = [form.of(one, np.full(shape, value, np.uint8)).ravel() for value in range(256)]
    np.stack(columns, axis=1).tofile(path)


def write_all(samples: Samples, index: int, form: Form, path: Path) -> None:
    with path.open("xb") as file:
        for run in range(len(samples)):
            file.write(form.of(samples.inputs[index], samples.of_run(run)[index]).tobytes())


def write_input(samples: Samples, index: int, form: Form, out: Path) -> str:
    """Writes what the runner needs of one input beside what `out` has already, and returns its line."""
    one = samples.inputs[index]
    stored = samples.of_run(0)[index]
    tensor = form.of(one, stored)
    file = f"input{index}.bin"
    is_unchanged = tensor.dtype == stored.dtype and not one.is_scaled
    has_table = one.is_image and stored.dtype == np.uint8 and form.values in ("normalised", "float32")
    offset = 0
    if out == samples.folder and (is_unchanged or has_table):
        file = samples_file(index)
        offset = np.load(out / file, mmap_mode="r").offset
    else:
        write_all(samples, index, Form("uint8", form.layout) if has_table else form, out / file)
    if not has_table:
        return line(one, tensor, file, offset)
    table = f"table{index}.bin"
    write_table(one, form, out / table)
    return line(one, tensor, file, offset, table, tensor.ndim - 1 if form.layout == "nhwc" else one.channel_axis)


def write(samples: Samples, form: Form, out: Path) -> None:
    lines = [f"{len(samples)} {len(samples.inputs)}"]
    lines += [write_input(samples, index, form, out) for index in range(len(samples.inputs))]
    (out / "tensors.txt").write_bytes("".join(f"{text}\n" for text in lines).encode())


def describe(samples: Samples) -> None:
    """Lets the runner read these samples where they are, as the model's own file takes them."""
    write(samples, Form(), samples.folder)


def pack(samples: Samples, form: Form, out: Path) -> None:
    """Writes the samples in another form. Those of one run are the ones that are timed, so they keep what passes need."""
    if len(samples) == 1:
        kept = ["preprocess.json", "frame", "frame.txt", *map(samples_file, range(len(samples.inputs)))]
        for name in kept:
            if (samples.folder / name).exists():
                shutil.copyfile(samples.folder / name, out / name)
        (out / FORM_FILE).write_text(json.dumps(asdict(form)))
    write(samples, form, out)
