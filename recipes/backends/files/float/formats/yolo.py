"""Reads YOLO's text labels by Ultralytics' rules: a file an image, and a row of `class x y width height` a box."""

import math
from pathlib import Path

from . import classes, data_yaml
from .boxes import Box, as_coco
from .dataset import BadData, Dataset, Request
from .files import MAX_SMALL_FILE, some, text
from .pairs import Pairs

# How far outside the image Ultralytics lets a coordinate lie.
TOLERANCE = 0.01
BOX_COLUMNS = 5
Row = tuple[float, ...]


def read(request: Request, pairs: Pairs | None = None) -> Dataset:
    pairs = pairs or Pairs(request, ".txt")
    description = data_yaml.find(request)
    choice = pairs.choose(description)
    images = choice.split.images
    dataset = choice.applied(Dataset(request.samples.paths(images), boxes_are_shares=True))
    if request.for_calibration:
        return dataset
    if not pairs.has_labels(choice.split):
        raise BadData(
            f"no image has a label file, such as {images[0].stem}.txt; point `samples` at the folder that holds "
            "both images/ and labels/, or name the labels' folder under `labels`"
        )
    if missing := pairs.without_file(images):
        dataset.notes.append(f"images without a label file count as having no object: {some(missing)}")
    own_names = classes.kept_with_labels(request, description)
    names = own_names or request.names
    class_count = len(names) if names else description.class_count if description else None
    has_keypoints = bool(description and description.has_keypoints)
    boxes = []
    predicted = []
    for index, image in enumerate(images):
        if file := pairs.files.get(image):
            found = rows(pairs.folder.root, file, class_count, has_keypoints)
            boxes += [Box(index, int(row[0]), bbox(row)) for row in found]
            if any(len(row) == BOX_COLUMNS + 1 for row in found):
                predicted.append(file)
    if predicted:
        dataset.notes.append(
            f"the labels may be a model's predictions: a sixth column was ignored in {some(predicted)}, "
            "and every box counts as true"
        )
    if own_names and request.names and own_names != request.names:
        renumber(boxes, own_names, request.names)
        class_count = len(request.names)
    dataset.class_count = class_count
    dataset.coco = as_coco(boxes, len(images), class_count)
    return dataset


def renumber(boxes: list[Box], own_names: list[str], model_names: list[str]) -> None:
    numbering = classes.numbered([own_names[box.category] for box in boxes], model_names)
    for box, number in zip(boxes, numbering.numbers, strict=True):
        box.category = number


def rows(root: Path, file: Path, class_count: int | None, has_keypoints: bool) -> list[Row]:
    """Without repeats, which the trainer drops too."""
    found = []
    for number, line in enumerate(text(root / file, MAX_SMALL_FILE).splitlines(), 1):
        if cells := line.split():
            try:
                found.append(checked(cells[:BOX_COLUMNS] if has_keypoints else cells, class_count))
            except BadData as error:
                raise BadData(f"{file}, line {number}: {error}") from None
    return list(dict.fromkeys(found))


def checked(cells: list[str], class_count: int | None) -> Row:
    try:
        row = tuple(map(float, cells))
    except ValueError:
        row = ()
    if len(row) < BOX_COLUMNS or not all(map(math.isfinite, row)):
        raise BadData(
            f"`{' '.join(cells)[:60]}` is not a YOLO label, which is `class x y width height` in numbers; "
            "correct it, or point `samples` at a folder with only images to score without labels"
        )
    if row[0] < 0 or not row[0].is_integer():
        raise BadData(f"the class {cells[0]} is not a whole number from 0")
    if class_count is not None and row[0] >= class_count:
        raise BadData(f"there is no class {cells[0]}: the {class_count} classes are numbered from 0")
    is_polygon = len(row) > BOX_COLUMNS + 1
    keypoints = "; for keypoints, keep the data.yaml with `kpt_shape` in `samples`" if is_polygon else ""
    if is_polygon and len(row) % 2 == 0:
        raise BadData(f"{len(row)} numbers are neither a box nor a polygon{keypoints}")
    shares = row[1:] if is_polygon else row[1:BOX_COLUMNS]
    if max(shares) > 1 + TOLERANCE:
        raise BadData(f"{max(shares):g} is no share of the image's size, from 0 to 1: are these pixels?{keypoints}")
    if min(shares) < -TOLERANCE or (not is_polygon and min(shares[2:]) < 0):
        raise BadData(f"{min(shares):g} is negative, and shares of the image's size run from 0 to 1")
    return row


def bbox(row: Row) -> list[float]:
    if len(row) > BOX_COLUMNS + 1:
        xs, ys = row[1::2], row[2::2]
        return [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
    x, y, width, height = row[1:BOX_COLUMNS]
    return [x - width / 2, y - height / 2, width, height]
