"""In Tensil's memory the channels come last, padded to whole vectors as wide as its array."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
from interchange import Array, Input


class Compiled:
    def __init__(self, folder: str) -> None:
        self.manifest = Path(folder, "net_onnx_board.tmodel").resolve()
        described = json.loads(self.manifest.read_bytes())
        self.width: int = described["arch"]["array_size"]
        # An output that lies in several pieces is listed once for each.
        self.pieces: list[str] = [output["name"] for output in described["outputs"]]
        self.shapes: dict[str, list[int]] = json.loads(Path(folder, "outputs.json").read_bytes())

    def output(self, name: str, vectors: Array) -> Array:
        _, channels, *rest = self.shapes[name]
        return np.moveaxis(np.reshape(vectors, (*rest, -1))[..., :channels], -1, 0)


def to_vectors(stated: Input, sample: Array, width: int) -> Array:
    values = stated.nhwc(stated.normalised(sample)).reshape(-1, stated.channels)
    return np.pad(values, [(0, 0), (0, -stated.channels % width)]).reshape(-1, width)
