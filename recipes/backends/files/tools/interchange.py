"""The files that a backend's stages exchange. Boards run this too, so it needs only NumPy and Python 3.8."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
    # One sample in, the model's outputs out.
    Network = Callable[[Array], Sequence[Array]]
else:
    Array = Network = object


class Input:
    """A model's `input`. Its methods take one sample, with a batch of 1, in the model's layout and colour order."""

    def __init__(self, stated: dict[str, Any]) -> None:
        self.name: str = stated["name"]
        self.shape: list[int] = stated["shape"]
        self.layout: str = stated["layout"]
        self.color: str = stated["color"]
        self.channel_axis = 1 if self.layout == "nchw" else len(self.shape) - 1
        self.channels = self.shape[self.channel_axis]
        self.is_image = self.color != "none"
        self.mean: list[float] = stated["mean"]
        self.std: list[float] = stated["std"]
        along = [-1 if axis == self.channel_axis else 1 for axis in range(len(self.shape))]
        self._mean = np.array(self.mean, np.float32).reshape(along)
        self._std = np.array(self.std, np.float32).reshape(along)

    @property
    def size(self) -> tuple[int, int]:
        """An image's height and width."""
        return (self.shape[2], self.shape[3]) if self.layout == "nchw" else (self.shape[1], self.shape[2])

    def normalised(self, sample: Array) -> Array:
        """What the float model takes."""
        return (sample.astype(np.float32) - self._mean) / self._std

    def nhwc(self, sample: Array) -> Array:
        return np.ascontiguousarray(np.moveaxis(sample, self.channel_axis, -1))

    def nv12(self, sample: Array) -> Array:
        """Full-range BT.601: the Y plane, then U and V interleaved at half the size. Its shape is (1.5 H, W)."""
        height, width = self.size
        if self.channels != 3 or height % 2 or width % 2:
            raise SystemExit(f"error: NV12 needs three channels and even sides, and the input is {self.shape}")
        pixels = self.nhwc(sample)[0].astype(np.float32)
        red, green, blue = np.moveaxis(pixels if self.color == "rgb" else pixels[..., ::-1], -1, 0)
        luma = 0.299 * red + 0.587 * green + 0.114 * blue
        chroma = np.stack([(blue - luma) / 1.772, (red - luma) / 1.402], axis=-1) + 128
        halved = chroma.reshape(height // 2, 2, width // 2, 2, 2).mean(axis=(1, 3))
        planes: Array = np.concatenate([luma, halved.reshape(height // 2, width)])
        return planes.round().clip(0, 255).astype(np.uint8)


class Samples:
    """The folder that `prepare` wrote. Each item is one sample before normalisation, with a batch of 1."""

    def __init__(self, folder: str | Path) -> None:
        self.input = Input(json.loads((Path(folder) / "preprocess.json").read_bytes()))
        self._all = np.load(Path(folder) / "samples.npy", mmap_mode="r")

    def __len__(self) -> int:
        return len(self._all)

    def __getitem__(self, index: int) -> Array:
        return np.array(self._all[index])[None]

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))


def read_outputs(folder: str | Path, float_folder: str | Path) -> list[Array]:
    """A converted model's outputs, in the shapes of the float model's. The first dimension counts the samples."""
    outputs: list[Array] = []
    while (like := Path(float_folder, f"output{len(outputs)}.npy")).exists():
        bare = Path(folder, like.stem + ".f32")
        values = np.fromfile(bare, "<f4") if bare.exists() else np.load(bare.with_suffix(".npy"))
        outputs.append(values.reshape(np.load(like, mmap_mode="r").shape))
    return outputs


def write_outputs(folder: str | Path, results: Iterable[Sequence[Array]]) -> None:
    """Appends each sample's outputs to `output0.f32`, `output1.f32` and so on."""
    for outputs in results:
        for index, output in enumerate(outputs):
            with (Path(folder) / f"output{index}.f32").open("ab") as file:
                file.write(np.asarray(output).astype("<f4").tobytes())
