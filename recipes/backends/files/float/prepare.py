"""prepare.py INPUTS_JSON DATASET_JSON OUT [DATASET_FOLDER]: turns a dataset into one model's samples."""

import hashlib
import itertools
import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import formats
import frame
import inputs
import numpy as np
import tensors
from formats import BadData, Dataset
from inputs import Source
from interchange import Array, Input, Samples, samples_file
from PIL import Image, ImageOps
from pixels import resized

FEWEST_FOR_CALIBRATION = 8
RANDOM_SAMPLES = 8


def chosen(dataset: Dataset, wanted: dict[str, Any]) -> list[int]:
    """The first samples, except that a dataset that is grouped by class gives its classes in turns."""
    order = list(range(len(dataset.items)))
    if labels := dataset.labels:
        groups = [list(group) for _, group in itertools.groupby(order, labels.__getitem__)]
        if len(groups) == len(set(labels)):
            order = [index for turn in itertools.zip_longest(*groups) for index in turn if index is not None]
    skip = 0 if dataset.is_held_out else wanted["skip"] or 0
    count = wanted["count"]
    if len(order) < skip + (count or 1):
        besides = f", besides the {skip} for calibration" if skip else ""
        raise BadData(f"it has {len(order)} samples, and {count or 'some'} were asked for{besides}")
    order = order[skip:][:count][: wanted["limit"]]
    return half_of(order, wanted["half"]) if wanted.get("half") else order


def half_of(order: list[int], half: int) -> list[int]:
    """One of each two neighbours, by a coin that always falls alike. Every other one could be all of one class."""
    if len(order) < 2:
        raise BadData("it has one sample to score, and two halves are needed: one to search on, and one to confirm")
    coins = np.random.RandomState(0).randint(2, size=len(order))
    return [index for place, index in enumerate(order) if (place + coins[place // 2]) % 2 == half - 1]


def opened(path: Path, dataset: Dataset) -> Image.Image:
    try:
        image = Image.open(path)
        image.load()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise BadData(f"{path.parent.name}/{path.name} is damaged, too large or not an image") from None
    if image.mode.startswith(("I", "F")):
        raise BadData(f"{path.name} has more than 8 bits a channel")
    upright = ImageOps.exif_transpose(image) or image
    size = dataset.labelled_sizes.get(path)
    for candidate in (upright, image) if dataset.upright else (image, upright):
        if size is None or candidate.size == size:
            return candidate
    raise BadData(f"{path.name} has the size {image.size}, and its boxes were drawn on an image of {size}")


def as_image(array: Array, model: Input) -> Image.Image:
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


@dataclass
class Written:
    """One input's samples, without the repeats that fill the last run."""

    samples: Array
    # For each sample, each channel's extremes before resizing.
    ranges: list[Array] = field(default_factory=list)
    # For each image, where it went in the input.
    places: list[dict[str, Any]] = field(default_factory=list)


def write(source: Source, order: list[int], batch: int, path: Path, dataset: Dataset) -> Written:
    one, runs = source.input, -(-len(order) // batch)
    stored_shape = (runs * one.shape[0], *one.shape[1:]) if one.shape else (runs,)
    stored = np.lib.format.open_memmap(path, "w+", source.stored_type, stored_shape)
    if source.items is None:
        stored[...] = one.fill
        return Written(stored)
    rows = stored.reshape(runs, *one.shape) if source.takes_whole_batch else stored
    written = Written(rows[: len(order)])
    for row, index in enumerate(order):
        item = source.items[index]
        if one.is_image and not source.takes_whole_batch:
            image = opened(item, dataset) if isinstance(item, Path) else as_image(item, one)
            image = image.convert("L" if one.channels == 1 else "RGB")
            rows[row], placed = resized(image, one)
            written.places.append(placed)
            written.ranges.append(np.reshape(image.getextrema(), (-1, 2)))
        else:
            rows[row] = np.reshape(np.asarray(item), rows.shape[1:])
            # One value alone is always its own minimum and maximum.
            if rows[row].size > 1:
                written.ranges.append(np.array([[rows[row].min(), rows[row].max()]]))
    rows[len(order) :] = rows[len(order) - 1]
    stored.flush()
    return written


def check_calibration(first: Written, distinct: int) -> None:
    """Quantisers accept all of these, and give a ruined model."""
    ranges = first.ranges
    constant = sum(bool((extremes[:, 0] == extremes[:, 1]).all()) for extremes in ranges)
    if constant > len(ranges) / 2:
        raise BadData(f"{constant} of {len(ranges)} samples are constant, so calibrating would ruin the model")
    if first.places and (brightest := max(extremes.max() for extremes in ranges)) <= inputs.DIMMEST_PIXEL:
        raise BadData(f"it is mis-scaled: its brightest pixel is {brightest}, and pixels run from 0 to 255")
    if distinct < FEWEST_FOR_CALIBRATION:
        raise BadData(f"calibration needs at least {FEWEST_FOR_CALIBRATION} different samples, and got {distinct}")


def root_mean_square(samples: Array) -> float:
    squares = [np.square(sample[np.isfinite(sample)], dtype=np.float64) for sample in map(np.atleast_1d, samples)]
    return float(np.nan_to_num(np.sqrt(np.mean([values.mean() if values.size else 0 for values in squares]))))


def in_pixels(box: dict[str, Any], image: dict[str, Any]) -> dict[str, Any]:
    sides = [image["width"], image["height"]] * 2
    return box | {"bbox": [share * side for share, side in zip(box["bbox"], sides, strict=True)]}


def write_truth(dataset: Dataset, order: list[int], places: list[dict[str, Any]], out: Path, has_classes: bool) -> None:
    if dataset.labels:
        np.save(out / "labels.npy", np.array([dataset.labels[index] for index in order], np.int64))
    if dataset.coco:
        images = [{"id": dataset.coco["images"][index]["id"]} | at for index, at in zip(order, places, strict=True)]
        by_id = {image["id"]: image for image in images}
        boxes = [box for box in dataset.coco["annotations"] if box["image_id"] in by_id]
        if dataset.boxes_are_shares:
            boxes = [in_pixels(box, by_id[box["image_id"]]) for box in boxes]
        truth = {"images": images, "annotations": boxes, "is_order_assumed": not has_classes}
        (out / "truth.json").write_text(json.dumps(dataset.coco | truth))


def prepare(described: list[dict[str, Any]], wanted: dict[str, Any], out: Path, folder: Path | None) -> None:
    model = [Input(one) for one in described]
    if folder:
        dataset = formats.read(wanted["format"], folder, [one.name for one in model], wanted["calibration"])
        sources = inputs.from_dataset(model, dataset)
    else:
        dataset = Dataset(np.arange(RANDOM_SAMPLES))
        sources = inputs.at_random(model, RANDOM_SAMPLES)
    order = chosen(dataset, wanted)
    batch = inputs.batch_size(sources)
    fed = []
    for index, source in enumerate(sources):
        written = write(source, order, batch, out / samples_file(index), dataset)
        if source.items is not None:
            fed.append(written)
    digests = []
    for row in range(len(order)):
        digests.append(hashlib.sha256(b"".join(one.samples[row].tobytes() for one in fed)).hexdigest()[:16])
    if wanted["calibration"]:
        check_calibration(fed[0], len(set(digests)))
    layout = {"format": 1, "count": len(order), "batch": batch, "inputs": described}
    (out / "preprocess.json").write_text(json.dumps((described[0] if described else {}) | layout))
    tensors.describe(Samples(out))
    summary = {
        "format": 1,
        "rms": root_mean_square(fed[0].samples) if fed else 0,
        "digests": digests,
        "available": len(dataset.items),
        "sorted_names": dataset.sorted_names,
        "class_count": dataset.class_count,
        "notes": dataset.notes,
    }
    (out / "summary.json").write_text(json.dumps(summary))
    # The stage with one sample is the one that is timed.
    if wanted["count"] == 1 and any(one.is_image for one in model):
        frame.write(dataset.items[order[0]], out)
    write_truth(dataset, order, fed[0].places if fed else [], out, bool(folder and (folder / "classes").exists()))


def main() -> None:
    stated, wanted, out, *folder = sys.argv[1:]
    described = json.loads(wanted)
    try:
        prepare(json.loads(stated), described, Path(out), Path(folder[0]) if folder else None)
    except BadData as error:
        sys.exit(f"error: dataset {described['name']}: {error}")


if __name__ == "__main__":
    main()
