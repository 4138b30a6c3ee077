"""In Tensil's memory the channels come last, padded to whole vectors as wide as its array."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
from interchange import Array

# The range of FP16BP8. Beyond it the emulator saturates, and the driver would wrap around.
LEAST, MOST = -128, 128 - 1 / 256


class Compiled:
    """The folder that `convert` wrote."""

    def __init__(self, folder: str) -> None:
        self.manifest = Path(folder, "net_onnx_board.tmodel").resolve()
        described = json.loads(self.manifest.read_bytes())
        self.width: int = described["arch"]["array_size"]
        # An output that lies in several pieces is listed once for each.
        self.pieces: list[str] = [output["name"] for output in described["outputs"]]
        layout = json.loads(Path(folder, "layout.json").read_bytes())
        self._input = layout["input"]
        self._outputs = layout["outputs"]
        self.output_names: list[str] = [output["name"] for output in self._outputs]
        with np.load(Path(folder, "places.npz")) as arrays:
            self._output_places = [arrays[f"arr_{index}"] for index in range(len(arrays))]

    def input_vectors(self, tensor: Array) -> Array:
        channels = self._input["channels"]
        pixels = tensor.clip(LEAST, MOST).transpose(self._input["axes"]).reshape(-1, channels)
        return np.pad(pixels, [(0, 0), (0, -channels % self.width)]).reshape(-1, self.width)

    def output(self, index: int, vectors: Array) -> Array:
        """An output of the user's model, from all the pieces of `output_names[index]`."""
        channels, axes = self._outputs[index]["channels"], self._outputs[index]["softmax"]
        pixels = vectors.reshape(-1, channels + -channels % self.width)
        values: Array = pixels[:, :channels].ravel()[self._output_places[index]].astype(np.float32)
        if axes is not None:
            values = np.exp(values - values.max(tuple(axes), keepdims=True))
            values /= values.sum(tuple(axes), keepdims=True)
        return values
