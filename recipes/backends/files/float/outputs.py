"""Stores a reference model's outputs, whichever runtime gave them, and says in `outputs.json` how to read them.

That file is all that scoring and `postprocess.py` know of a model:

- `outputs`: for each its `name`, its `kind`, the `shape` of one row, and the other fields of `kinds.Output.described`
- `labelled`: the `output` that the labels are for, and the `offset` from a label to its class there
- `head`: a detector's layout, as `heads.Head`
- `unused_labels`: why the samples' labels fit no output, as a `message` and its `help`
"""

import json
import math
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import heads
import kinds
import labels
import numpy as np
from interchange import Array, Samples
from kinds import Output, Unreadable

# Scoring goes over them several times, beside as many of the converted model's.
MAX_VALUES = 1 << 30


@dataclass
class Recording:
    """One output's values as float32, run after run, in a file that `store` replaces."""

    name: str
    path: Path
    shapes: list[tuple[int, ...]] = field(default_factory=list)
    is_integer: bool = False

    def add(self, tensor: object) -> None:
        if not isinstance(tensor, np.ndarray | np.generic) or tensor.dtype.kind not in "fiub":
            what = f"has the type {tensor.dtype}" if isinstance(tensor, np.ndarray) else "is a sequence or a map"
            raise Unreadable(
                f"output `{self.name}` {what}, and only tensors of common number types can be compared",
                "export the model without it; skl2onnx takes `options={'zipmap': False}` and needs numbered classes",
            )
        self.is_integer = tensor.dtype.kind != "f"
        self.shapes.append(tensor.shape)
        with self.path.open("ab") as file, np.errstate(over="ignore"):
            file.write(tensor.astype("<f4").tobytes())

    def largest_shape(self) -> tuple[int, ...]:
        """A shape that holds any run's values with zeros behind them. Lists of boxes keep their columns."""
        largest = max(self.shapes, key=math.prod)
        start = next((axis for axis, size in enumerate(largest) if size != 1), 0) + 1
        if all(shape[start:] == largest[start:] for shape in self.shapes):
            return largest
        return (math.prod(largest),)

    def store(self, samples: Samples, may_vary: bool) -> Output:
        """Writes a row for each sample, or for each run if the output does not have the batch first."""
        shape = self.largest_shape()
        has_one_shape = len(set(self.shapes)) == 1
        batch = samples.batch
        if batch == 1 and samples.inputs and samples.input.is_image:
            # One random sample is a whole batch of images.
            batch = samples.input.shape[0]
        if shape[:1] == (batch,) and (has_one_shape or batch == 1 and len({one[:1] for one in self.shapes}) == 1):
            shape = shape[1:]
            filler = len(samples) * samples.batch - samples.count
        else:
            batch = 1
            filler = 0
        sizes = [math.prod(one) // batch for one in self.shapes for _ in range(batch)]
        sizes = sizes[: len(sizes) - filler]
        values = np.lib.format.open_memmap(self.path.with_suffix(".npy"), "w+", np.float32, (len(sizes), *shape))
        rows = values.reshape(len(sizes), math.prod(shape))
        with self.path.open("rb") as file:
            for row, size in enumerate(sizes):
                rows[row, :size] = np.frombuffer(file.read(4 * size), "<f4")
        self.path.unlink()
        values.flush()
        lengths = sizes if batch == 1 and (may_vary or not has_one_shape) else None
        return Output(self.name, np.asarray(values), self.is_integer, filler, lengths)


def record(names: Sequence[str], results: Iterable[Sequence[Array]], samples: Samples, out: Path) -> list[Recording]:
    recordings = [Recording(name, out / f"output{index}.f32") for index, name in enumerate(names)]
    for tensors in results:
        for recording, tensor in zip(recordings, tensors, strict=True):
            recording.add(tensor)
        most_runs = MAX_VALUES // max(1, sum(tensor.size for tensor in tensors))
        if len(samples) > most_runs:
            message = f"the outputs for {samples.count} samples pass 4 GiB"
            raise Unreadable(message, f"give `accuracy` a `count` of {most_runs * samples.batch}")
    return recordings


def describe(outputs: list[Output], samples: Samples) -> dict[str, Any]:
    """Labels that fit no output are left for scoring to refuse, since the model's own `score` may use them."""
    image = next((one for one in samples.inputs if one.is_image), None)
    head = labelled = unused_labels = None
    if (samples.folder / "truth.json").exists():
        truth = json.loads((samples.folder / "truth.json").read_bytes())
        categories = heads.Categories(len(truth["categories"]), truth.get("open_categories", False))
        try:
            head = heads.find(outputs, image, categories)
        except Unreadable as error:
            unused_labels = asdict(error)
    head = head or heads.find(outputs, image, None)
    for output in outputs:
        kinds.settle(output, image)
    if (samples.folder / "labels.npy").exists():
        try:
            labelled = labels.match(outputs, samples.folder)
        except Unreadable as error:
            unused_labels = asdict(error)
    return {
        "format": 1,
        "outputs": [output.described() for output in outputs],
        "labelled": labelled,
        "head": asdict(head) if head else None,
        "unused_labels": unused_labels,
    }


def write_reference(
    samples: Samples,
    stated: Sequence[Mapping[str, Any]],
    names: Sequence[str],
    results: Iterable[Sequence[Array]],
    out: str | Path,
    operators: Mapping[str, str] | None = None,
    varying: Collection[str] = (),
) -> None:
    """Writes `output0.npy` and so on, and `outputs.json`.

    `stated` is the templates' `model.outputs`. `results` has each run's outputs in the order of `names`, dequantised.
    `operators` gives, by an output's name, the ONNX name of the operator that computes it, where that is known.
    `varying` names the outputs whose size may depend on the data.
    """
    try:
        outputs = []
        for recording in record(names, results, samples, Path(out)):
            output = recording.store(samples, recording.name in varying)
            output.operator = (operators or {}).get(output.name, "")
            output.stated = next((one for one in stated if one["name"] == output.name), {})
            outputs.append(output)
        Path(out, "outputs.json").write_text(json.dumps(describe(outputs, samples)))
    except Unreadable as error:
        sys.exit(f"error: {error.message}; {error.help}")
