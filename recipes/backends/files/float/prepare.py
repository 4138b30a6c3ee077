"""prepare.py INPUT_JSON DATASET_JSON OUT [DATASET_FOLDER]: turns a dataset into one model's samples."""

import hashlib
import itertools
import json
import sys
from pathlib import Path
from typing import Any

import formats
import numpy as np
from formats import BadData, Dataset
from interchange import Input
from numpy.typing import NDArray
from PIL import Image, ImageOps

FEWEST_FOR_CALIBRATION = 8
RANDOM_SAMPLES = 8
LETTERBOX_GREY = 114


def chosen(dataset: Dataset, wanted: dict[str, Any]) -> list[int]:
    """The first samples, except that a dataset that is grouped by class gives its classes in turns."""
    order = list(range(len(dataset.items)))
    if labels := dataset.labels:
        groups = [list(group) for _, group in itertools.groupby(order, labels.__getitem__)]
        if len(groups) == len(set(labels)):
            order = [index for turn in itertools.zip_longest(*groups) for index in turn if index is not None]
    skip, count = wanted["skip"] or 0, wanted["count"]
    if len(order) < skip + (count or 1):
        besides = f", besides the {skip} for calibration" if skip else ""
        raise BadData(f"it has {len(order)} samples, and {count or 'some'} were asked for{besides}")
    return order[skip:][:count][: wanted["limit"]]


def opened(path: Path, upright: bool) -> Image.Image:
    try:
        image = Image.open(path)
        image.load()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise BadData(f"{path.name} is damaged, too large or not an image") from None
    if image.mode.startswith(("I", "F")):
        raise BadData(f"{path.name} has more than 8 bits a channel")
    return (ImageOps.exif_transpose(image) or image) if upright else image


def resized(image: Image.Image, stated: dict[str, Any], model: Input) -> tuple[NDArray[np.uint8], dict[str, Any]]:
    """The sample, and where the image went: a pixel at `p` is now at `p * scale + offset`."""
    height, width = model.size
    ratios = (width / image.width, height / image.height)
    ratio = {"crop": max(ratios) / stated["crop"], "letterbox": min(ratios)}.get(stated["resize"])
    size = (max(1, round(image.width * ratio)), max(1, round(image.height * ratio))) if ratio else (width, height)
    offset = ((width - size[0]) // 2, (height - size[1]) // 2)
    canvas = Image.new(image.mode, (width, height), (LETTERBOX_GREY,) * model.channels)
    canvas.paste(image.resize(size, Image.Resampling.BILINEAR), offset)
    pixels = np.asarray(canvas).reshape(height, width, -1)[..., :: -1 if model.color == "bgr" else 1]
    scale = [size[0] / image.width, size[1] / image.height]
    placed = {"width": image.width, "height": image.height, "scale": scale, "offset": offset}
    return np.moveaxis(pixels, -1, model.channel_axis - 1), placed


def as_image(array: NDArray[Any], model: Input) -> Image.Image:
    """Arrays of pixels are grey or RGB, with the channels first or last."""
    shape = list(array.shape)
    fits_model = shape == model.shape[1:] and model.layout == "nchw"
    if array.ndim == 3 and shape[0] in (1, 3) and (fits_model or shape[2] not in (1, 3)):
        array = np.moveaxis(array, 0, -1)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim != 2 and array.shape[2:] != (3,):
        raise BadData(f"a sample has the shape {shape}, which is not an image's")
    return Image.fromarray(np.ascontiguousarray(np.round(array).astype(np.uint8)))


def check_values(items: NDArray[Any], model: Input) -> None:
    low, high = float(items.min()), float(items.max())
    if not np.isfinite([low, high]).all():
        raise BadData("it holds NaN or infinity")
    if model.is_image and (low < 0 or high > 255 or (low < high <= 2)):
        raise BadData(
            f"it is mis-scaled: its values run from {low:g} to {high:g}, and pixels from 0 to 255 are needed, "
            "since `mean` and `std` are applied afterwards (for an input that is no image, say `color: none`)"
        )
    if not model.is_image and list(items.shape[1:]) not in (model.shape, model.shape[1:]):
        raise BadData(f"a sample has the shape {list(items.shape[1:])}, and the model takes {model.shape[1:]}")


def check_calibration(ranges: list[NDArray[Any]], distinct: int, model: Input) -> None:
    """Quantisers accept all of these, and give a ruined model. `ranges` has each channel's extremes, by sample."""
    constant = sum(bool((extremes[:, 0] == extremes[:, 1]).all()) for extremes in ranges)
    if constant > len(ranges) / 2:
        raise BadData(f"{constant} of {len(ranges)} samples are constant, so calibrating would ruin the model")
    if model.is_image and (brightest := max(extremes.max() for extremes in ranges)) <= 2:
        raise BadData(f"it is mis-scaled: its brightest pixel is {brightest}, and pixels run from 0 to 255")
    if distinct < FEWEST_FOR_CALIBRATION:
        raise BadData(f"calibration needs at least {FEWEST_FOR_CALIBRATION} different samples, and got {distinct}")


def random_dataset(model: Input, count: int) -> Dataset:
    generator, shape = np.random.RandomState(0), [count, *model.shape[1:]]
    return Dataset(generator.randint(0, 256, shape) if model.is_image else generator.standard_normal(shape))


def prepare(stated: dict[str, Any], wanted: dict[str, Any], out: Path, folder: Path | None) -> None:
    model = Input(stated)
    dataset = formats.read(wanted["format"], folder) if folder else random_dataset(model, RANDOM_SAMPLES)
    order = chosen(dataset, wanted)
    if isinstance(dataset.items, np.ndarray):
        check_values(dataset.items, model)
    elif not model.is_image:
        raise BadData(f"it has images, and the model's input of shape {model.shape} takes none")
    kind, shape = np.uint8 if model.is_image else np.float32, (len(order), *model.shape[1:])
    samples = np.lib.format.open_memmap(out / "samples.npy", "w+", kind, shape)
    places, ranges = [], []
    for row, index in enumerate(order):
        item = dataset.items[index]
        if model.is_image:
            # COCO's boxes refer to the pixels as they are stored.
            image = opened(item, upright=not dataset.coco) if isinstance(item, Path) else as_image(item, model)
            image = image.convert("L" if model.channels == 1 else "RGB")
            samples[row], placed = resized(image, stated, model)
            places.append(placed)
            ranges.append(np.reshape(image.getextrema(), (-1, 2)))
        else:
            samples[row] = np.reshape(np.asarray(item), shape[1:])
            ranges.append(np.array([[samples[row].min(), samples[row].max()]]))
    samples.flush()
    digests = [hashlib.sha256(sample.tobytes()).hexdigest()[:16] for sample in samples]
    if wanted["calibration"]:
        check_calibration(ranges, len(set(digests)), model)
    rms = float(np.sqrt(np.mean([np.square(sample, dtype=np.float64).mean() for sample in samples])))
    (out / "preprocess.json").write_text(json.dumps(stated | {"format": 1, "count": len(order)}))
    summary = {"format": 1, "rms": rms, "digests": digests, "sorted_names": dataset.sorted_names}
    (out / "summary.json").write_text(json.dumps(summary))
    if dataset.labels:
        np.save(out / "labels.npy", np.array([dataset.labels[index] for index in order], np.int64))
    if dataset.coco:
        images = [{"id": dataset.coco["images"][index]["id"]} | at for index, at in zip(order, places, strict=True)]
        ids = {image["id"] for image in images}
        boxes = [box for box in dataset.coco["annotations"] if box["image_id"] in ids]
        (out / "truth.json").write_text(json.dumps(dataset.coco | {"images": images, "annotations": boxes}))


def main() -> None:
    stated, wanted, out, *folder = sys.argv[1:]
    described = json.loads(wanted)
    try:
        prepare(json.loads(stated), described, Path(out), Path(folder[0]) if folder else None)
    except BadData as error:
        sys.exit(f"error: dataset {described['name']}: {error}")


if __name__ == "__main__":
    main()
