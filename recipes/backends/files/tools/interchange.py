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
    # A tensor for each of the model's inputs in, its outputs out.
    Network = Callable[..., Sequence[Array]]
else:
    Array = Network = object


class Input:
    """One input of a model. Its methods take one run's samples, in the model's shape and colour order."""

    def __init__(self, described: dict[str, Any]) -> None:
        self.name: str = described["name"]
        self.shape: list[int] = described["shape"]
        self.type: np.dtype[Any] = np.dtype(described["type"])
        self.layout: str = described["layout"]
        self.color: str = described["color"]
        self.resize: str = described["resize"]
        self.crop: float = described["crop"]
        self.fill: float | None = described["fill"]
        # How many rows the table has that this input indexes, as token numbers do.
        self.limit: int | None = described["limit"]
        # The `scale` and `zero_point` of an input whose integers stand for real numbers.
        self.quantization: dict[str, float] | None = described["quantization"]
        self.channel_axis = 1 if self.layout == "nchw" else len(self.shape) - 1
        self.channels = self.shape[self.channel_axis] if len(self.shape) > 1 else 1
        self.is_image = self.color != "none"
        self.mean: list[float] = described["mean"]
        self.std: list[float] = described["std"]
        self.is_scaled = any(self.mean) or any(std != 1 for std in self.std)
        along = [-1 if axis == self.channel_axis else 1 for axis in range(len(self.shape))]
        self._mean = np.array(self.mean, np.float32).reshape(along)
        self._std = np.array(self.std, np.float32).reshape(along)

    @property
    def size(self) -> tuple[int, int]:
        """An image's height and width."""
        return (self.shape[2], self.shape[3]) if self.layout == "nchw" else (self.shape[1], self.shape[2])

    def normalised(self, sample: Array) -> Array:
        """What the model's own file takes, in its type."""
        if not self.is_scaled and self.is_image and self.type == np.int8:
            return (sample.astype(np.int16) - 128).astype(np.int8)
        if not self.is_scaled and (sample.dtype == self.type or self.quantization is None):
            return sample.astype(self.type, copy=False)
        values: Array = (sample.astype(np.float32) - self._mean) / self._std
        if self.quantization is not None:
            limits = np.iinfo(self.type)
            steps = np.round(values / self.quantization["scale"]) + self.quantization["zero_point"]
            values = steps.clip(limits.min, limits.max)
        return np.asarray(values, self.type)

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


def samples_file(index: int) -> str:
    """The name of the file that holds the samples of one of a model's inputs."""
    return f"samples{index or ''}.npy"


class Samples:
    """The folder that `prepare` wrote. Each item is the first input of one run, before normalisation.

    A run takes `batch` of the `count` samples. The last run is filled up with repeats, which are not scored.
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        described = json.loads((self.folder / "preprocess.json").read_bytes())
        self.inputs = [Input(one) for one in described["inputs"]]
        self.count: int = described["count"]
        self.batch: int = described["batch"]
        self._arrays = []
        for index, one in enumerate(self.inputs):
            array = np.load(self.folder / samples_file(index), mmap_mode="r")
            self._arrays.append(array.reshape(len(self), *one.shape))

    @property
    def input(self) -> Input:
        return self.inputs[0]

    def __len__(self) -> int:
        return (self.count + self.batch - 1) // self.batch

    def __getitem__(self, run: int) -> Array:
        return np.array(self._arrays[0][run])

    def __iter__(self) -> Iterator[Array]:
        return (self[run] for run in range(len(self)))

    def of_run(self, run: int) -> list[Array]:
        """Every input of one run, before normalisation."""
        return [np.array(array[run]) for array in self._arrays]

    def feeds(self) -> Iterator[dict[str, Array]]:
        """For each run, what the model's own file takes, by the inputs' names."""
        for run in range(len(self)):
            tensors = self.of_run(run)
            yield {one.name: one.normalised(tensors[index]) for index, one in enumerate(self.inputs)}


def read_outputs(folder: str | Path, float_folder: str | Path) -> list[Array]:
    """A converted model's outputs, in the shapes of the float model's. The first dimension counts the samples.

    An output whose size depends on the data has zeros behind each sample's values.
    """
    outputs: list[Array] = []
    listed = Path(folder, "lengths.txt")
    for index, described in enumerate(json.loads(Path(float_folder, "outputs.json").read_bytes())["outputs"]):
        bare = Path(folder, f"output{index}.f32")
        values = np.fromfile(bare, "<f4") if bare.exists() else np.load(bare.with_suffix(".npy"))
        wanted = np.load(Path(float_folder, f"output{index}.npy"), mmap_mode="r")
        lengths = described["lengths"]
        if lengths is not None and bare.exists():
            if listed.exists():
                lengths = [int(line.split()[index]) for line in listed.read_text().splitlines()]
            outputs.append(_padded(values, lengths, wanted.shape[1:]))
        else:
            outputs.append(values.ravel()[: wanted.size].reshape(wanted.shape))
    return outputs


def _padded(values: Array, lengths: list[int], shape: tuple[int, ...]) -> Array:
    """A row for each length, in this shape. Its first dimension grows if a row needs that."""
    inner = max(1, int(np.prod(shape[1:])))
    first = max(shape[0] if shape else 1, -(-max(lengths) // inner))
    rows = np.zeros((len(lengths), first * inner), np.float32)
    for row, part in enumerate(np.split(values, np.cumsum(lengths)[:-1])):
        rows[row, : len(part)] = part
    return rows.reshape(len(lengths), first, *[max(1, size) for size in shape[1:]]) if shape else rows[:, 0]


def write_outputs(folder: str | Path, results: Iterable[Sequence[Array]]) -> None:
    """Appends each run's outputs to `output0.f32`, `output1.f32` and so on, and a line of their sizes to a list."""
    for outputs in results:
        for index, output in enumerate(outputs):
            with Path(folder, f"output{index}.f32").open("ab") as file, np.errstate(over="ignore"):
                file.write(np.asarray(output).astype("<f4").tobytes())
        with Path(folder, "lengths.txt").open("a") as listed:
            print(*(np.size(output) for output in outputs), file=listed)
