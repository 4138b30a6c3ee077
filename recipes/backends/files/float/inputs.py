"""Gives each of a model's inputs its values: from a dataset, from its `fill`, or at random."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from formats import BadData, Dataset
from interchange import Array, Input

# Samples with a lower peak than this are no pixels from 0 to 255.
DIMMEST_PIXEL = 2


@dataclass
class Source:
    """The samples of one input. Without `items`, it has its `fill` in every sample."""

    input: Input
    items: list[Path] | Array | None

    @property
    def takes_whole_batch(self) -> bool:
        """Whether one sample is the whole input, with its first dimension."""
        return isinstance(self.items, np.ndarray) and list(self.items.shape[1:]) == self.input.shape

    @property
    def stored_type(self) -> np.dtype[Any]:
        """Images stay pixels, and what `mean` and `std` or a quantised input's scale still change stays float."""
        if self.input.is_image:
            return np.dtype(np.uint8)
        is_real = isinstance(self.items, np.ndarray) and self.items.dtype.kind == "f"
        if self.input.is_scaled or (is_real and self.input.quantization is not None):
            return np.dtype(np.float32)
        return self.input.type


def from_dataset(inputs: list[Input], dataset: Dataset) -> list[Source]:
    open_inputs = [one for one in inputs if one.fill is None]
    # A lone array feeds the lone input, whatever it is called.
    if dataset.arrays is not None and (len(dataset.arrays) > 1 or len(open_inputs) > 1):
        given: dict[str, list[Path] | Array] = dict(dataset.arrays)
    elif len(open_inputs) == 1:
        given = {open_inputs[0].name: dataset.items}
    else:
        names = ", ".join(one.name for one in open_inputs) or "none"
        raise BadData(
            f"it has one kind of sample, and the inputs to feed are {names}; use `format: npz` with an array "
            "of each input's name, or give the others a `fill`"
        )
    if unknown := [name for name in given if all(name != one.name for one in inputs)]:
        raise BadData(f"its array `{unknown[0]}` is no input of the model: {', '.join(one.name for one in inputs)}")
    if missing := [one.name for one in open_inputs if one.name not in given]:
        raise BadData(f"it has no array `{missing[0]}`; add one, or give that input a `fill`")
    sources = [Source(one, given.get(one.name)) for one in inputs]
    for source in sources:
        check(source)
    return sources


def at_random(inputs: list[Input], count: int) -> list[Source]:
    """Each sample is a whole input, since nothing says that its first dimension is a batch."""
    generator = np.random.RandomState(0)
    return [Source(one, None if one.fill is not None else random_values(one, count, generator)) for one in inputs]


def random_values(one: Input, count: int, generator: np.random.RandomState) -> Array:
    shape = [count, *one.shape]
    if one.is_image:
        return generator.randint(0, 256, shape, np.uint8)
    if one.type.kind == "f":
        return generator.standard_normal(shape)
    if one.type.kind != "b" and one.type.itemsize == 1:
        limits = np.iinfo(one.type)
        return generator.randint(limits.min, limits.max + 1, shape)
    # A mask of ones is the usual full-length input; any other integer may be an index, for which 0 and 1 are safe.
    if "mask" in one.name.lower():
        return np.ones(shape, one.type)
    return generator.randint(0, one.limit or 2, shape)


def batch_size(sources: list[Source]) -> int:
    """How many samples one run takes."""
    fed = [source for source in sources if source.items is not None]
    sizes = {1 if source.takes_whole_batch else source.input.shape[0] for source in fed}
    if len(sizes) > 1:
        shapes = ", ".join(f"{source.input.name} {source.input.shape}" for source in fed)
        raise BadData(f"the inputs do not share one batch ({shapes}); give each sample its input's whole shape")
    return sizes.pop() if sizes else 1


def check(source: Source) -> None:
    one, items = source.input, source.items
    if items is None:
        return
    if not isinstance(items, np.ndarray):
        if not one.is_image:
            raise BadData(f"it has images, and input {one.name} of shape {one.shape} takes none")
    elif one.is_image:
        check_pixels(items)
    else:
        check_tensors(items, source)


def check_pixels(items: Array) -> None:
    low, high = float(items.min()), float(items.max())
    if not np.isfinite([low, high]).all():
        raise BadData("it holds NaN or infinity")
    other = "for an input that is no image, say `color: none`"
    if low < 0 or high > 255 or (low < high <= DIMMEST_PIXEL):
        raise BadData(
            f"it is mis-scaled: its values run from {low:g} to {high:g}, and pixels from 0 to 255 are needed, "
            f"since `mean` and `std` are applied afterwards ({other})"
        )
    # Rounding costs a real image nothing, and takes most of the signal from one with few levels.
    if items.dtype.kind == "f" and np.abs(items - np.round(items)).mean() > items.std() / 50:
        raise BadData(f"its values are fractions up to {high:g}, which rounding to pixels would ruin ({other})")


def check_tensors(items: Array, source: Source) -> None:
    one, shape = source.input, list(items.shape[1:])
    if shape != one.shape and (not one.shape or squeezed(shape) != squeezed(one.shape[1:])):
        raise BadData(f"a sample has the shape {shape}, and input {one.name} takes {one.shape[1:]}")
    if items.size == 0:
        return
    if items.dtype.kind == "f" and np.isnan(items).any():
        raise BadData("it holds NaN")
    low, high = items.min(), items.max()
    if source.stored_type.kind != "f" and not np.array_equal(items.astype(source.stored_type), items):
        raise BadData(f"its {items.dtype} values, from {low:g} to {high:g}, do not fit {one.type} input {one.name}")
    if one.limit is not None and (high >= one.limit or low < -one.limit):
        raise BadData(f"it has values from {low} to {high}, and input {one.name} indexes a table of {one.limit} rows")
    if one.is_scaled and 0 <= low < high <= DIMMEST_PIXEL and min(one.std) > 10 * DIMMEST_PIXEL:
        raise BadData(f"it is mis-scaled: its values end at {high:g}, and `mean` and `std` are applied afterwards")


def squeezed(shape: list[int]) -> list[int]:
    return [size for size in shape if size != 1]
