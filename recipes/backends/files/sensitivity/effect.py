"""How far a model's outputs have moved from the float model's, on the scale of the score `output_error`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from interchange import Array

# An output that is nearly the same for every sample gets this share of the spread of its values.
MIN_SHARE_OF_SPREAD = 0.1
# The spread is steady long before a large dataset ends.
MAX_ROWS = 256


@dataclass
class Part:
    """An output, or those of its channels that are judged apart, such as a detector's scores."""

    output: int
    channels: Array
    stride: int
    spread: float = 1.0

    def places(self, size: int) -> Array:
        return np.asarray(self.channels[np.arange(size) // self.stride % len(self.channels)])

    def squared_error(self, float_values: Array, values: Array) -> float:
        """Of one run. A value that is no number, or another class, or another size, is as wrong as can be."""
        if values.shape != float_values.shape:
            return 1.0
        wanted, found = float_values.ravel(), values.ravel()
        if wanted.dtype.kind != "f":
            return float(np.mean(wanted != found)) if wanted.size else 0.0
        places = np.isfinite(wanted)
        if not self.channels.all():
            places &= self.places(wanted.size)
        errors = (found[places].astype(np.float64) - wanted[places]) / self.spread
        return float(np.mean(np.nan_to_num(errors, nan=1, posinf=1, neginf=1) ** 2)) if errors.size else 0.0


def parts_of(index: int, output: dict[str, Any]) -> list[Part]:
    if not (apart := output.get("apart")):
        return [Part(index, np.array([True]), 1)]
    channels = np.array(apart["channels"])
    return [Part(index, channels, apart["stride"]), Part(index, ~channels, apart["stride"])]


def read_parts(folder: Path, are_random: bool) -> list[Part]:
    """From the folder of the float model's outputs."""
    parts = []
    for index, output in enumerate(json.loads((folder / "outputs.json").read_bytes())["outputs"]):
        stored = np.load(folder / f"output{index}.npy", mmap_mode="r")[:MAX_ROWS]
        rows = np.nan_to_num(stored.reshape(len(stored), -1), posinf=0, neginf=0)
        for part in parts_of(index, output):
            own = rows[:, part.places(rows.shape[1])]
            if own.size == 0:
                continue
            spread = float(own.std(dtype=np.float64))
            if len(own) > 1 and not are_random:
                between_samples = float(np.sqrt(own.var(axis=0, dtype=np.float64).mean()))
                spread = max(between_samples, MIN_SHARE_OF_SPREAD * spread)
            part.spread = spread or float(np.abs(own).max()) or 1.0
            parts.append(part)
    return parts


class Effect:
    """The error of one change over several runs: that of the part that it harms most."""

    def __init__(self, parts: list[Part]) -> None:
        self.parts = parts
        self.runs: list[list[float]] = []

    def add(self, float_outputs: list[Array], outputs: list[Array]) -> None:
        self.runs.append([part.squared_error(float_outputs[part.output], outputs[part.output]) for part in self.parts])

    def error(self) -> float:
        return float(np.sqrt(np.mean(self.runs, axis=0).max(initial=0)))
