"""Reads each dataset format into a list of samples with their labels. Images are opened only when used."""

import csv
import gzip
import io
import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
FILE_HEADINGS = {"file", "filename", "file_name", "path", "image", "img"}
LABEL_HEADINGS = {"label", "class", "category", "target"}


class BadData(Exception):
    """The user's data is at fault, and the message says how."""


@dataclass
class Dataset:
    items: list[Path] | NDArray[Any]
    labels: list[int] | None = None
    # The annotations, with `images` in the order of `items`.
    coco: dict[str, Any] | None = None


def read(kind: str, folder: Path) -> Dataset:
    """`folder` has the dataset's `samples`, `labels` and `classes`, each in a folder of that name."""
    labels, classes = (only_file(folder / name) if (folder / name).exists() else None for name in ("labels", "classes"))
    names = [line.strip() for line in text(classes).splitlines() if line.strip()] if classes else None
    if kind in ("idx", "npy"):
        load = idx if kind == "idx" else npy
        samples = load(only_file(folder / "samples"))
        return Dataset(samples, class_numbers(load(labels), len(samples)) if labels else None)
    if labels is None:
        return image_folder(folder / "samples", names)
    return (coco if kind == "coco" else image_list)(folder / "samples", labels, names)


def only_file(folder: Path) -> Path:
    files = [path for path in folder.rglob("*") if path.is_file()]
    if len(files) != 1:
        raise BadData(f"the dataset's `{folder.name}` must be one file, and it is {len(files)}")
    return files[0]


def text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise BadData(f"{path.name} is not UTF-8 text; save it as that") from None


def idx(path: Path) -> NDArray[Any]:
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    types = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
    if len(data) < 8 or data[:2] != b"\0\0" or data[2] not in types or not 0 < 4 * data[3] <= len(data) - 4:
        raise BadData(f"{path.name} is not an IDX file")
    shape, start = np.frombuffer(data, ">u4", data[3], 4).tolist(), 4 + 4 * data[3]
    if len(data) - start != math.prod(shape) * np.dtype(types[data[2]]).itemsize:
        raise BadData(f"{path.name} is cut short or too long for its shape, {shape}")
    return np.frombuffer(data, types[data[2]], offset=start).reshape(shape)


def npy(path: Path) -> NDArray[Any]:
    try:
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError):
        array = None
    if not isinstance(array, np.ndarray) or array.ndim == 0 or array.dtype.kind not in "biuf":
        raise BadData(f"{path.name} is not a whole .npy file with an array of numbers")
    return array


def class_numbers(labels: NDArray[Any], count: int) -> list[int]:
    if labels.size != count or len(labels) != count:
        raise BadData(f"there are {count} samples, and the labels have the shape {list(labels.shape)}")
    if not np.array_equal(labels, np.abs(np.floor(labels))):
        raise BadData("labels must be class numbers from 0")
    return [int(label) for label in labels.ravel()]


def numbered(labels: list[str], names: list[str] | None) -> list[int]:
    """By the list of classes; else numbers stand for themselves, and names are numbered alphabetically."""
    if names is None and all(label.isdecimal() for label in labels):
        return [int(label) for label in labels]
    if names is None and any(label.isdecimal() for label in labels):
        odd = next(label for label in labels if not label.isdecimal())
        raise BadData(f"the labels mix class numbers with names, such as `{odd}`; list them all in `classes`")
    number: dict[str, int] = {}
    for index, name in enumerate(names or sorted({label.casefold() for label in labels})):
        # A line such as `n01440764 tench` also answers to its first word.
        number[name.casefold()] = index
        number.setdefault(name.split()[0].casefold(), index)
    number |= {str(index): index for index in range(len(names or [])) if str(index) not in number}
    for label in labels:
        if label.casefold() not in number:
            raise BadData(f"the label `{label}` is not in the dataset's `classes`")
    return [number[label.casefold()] for label in labels]


def image_folder(folder: Path, names: list[str] | None) -> Dataset:
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    files = sorted(path for path in found if not any(part.startswith((".", "__MACOSX")) for part in path.parts))
    if not files:
        raise BadData("the dataset's folder has no images")
    classes = [file.parts[0] for file in files if len(file.parts) > 1]
    labelled = len(classes) == len(files) and (names is not None or len(set(classes)) > 1)
    return Dataset([folder / file for file in files], numbered(classes, names) if labelled else None)


def image_list(folder: Path, listing: Path, names: list[str] | None) -> Dataset:
    rows = table(listing)
    start = next((index for index, (_, row) in enumerate(rows) if image_column(row) is not None), None)
    if start is None:
        raise BadData(f"{listing.name} has no row with an image's file name and a label")
    header = [cell.casefold() for cell in rows[start - 1][1]] if start else []
    first = rows[start][1]
    file_at = next((at for at, cell in enumerate(header) if cell in FILE_HEADINGS), image_column(first) or 0)
    label_at = next((at for at, cell in enumerate(header) if cell in LABEL_HEADINGS), None)
    if label_at is None and len([cell for cell in first if cell]) > 2:
        raise BadData(f"{listing.name} has more than two columns; head the one with the labels `label`")
    if label_at is None:
        label_at = next(at for at, cell in enumerate(first) if cell and at != file_at)
    files, labels = [], []
    for line, row in rows[start:]:
        if len(row) <= max(file_at, label_at) or not row[label_at] or not row[file_at]:
            raise BadData(f"{listing.name}, line {line}: a file name and a label are needed")
        files.append(inside(folder, row[file_at], f"{listing.name}, line {line}"))
        labels.append(row[label_at])
    return Dataset(files, numbered(labels, names))


def image_column(row: list[str]) -> int | None:
    found = (at for at, cell in enumerate(row) if Path(cell).suffix.lower() in IMAGE_SUFFIXES)
    return next(found, None) if len([cell for cell in row if cell]) > 1 else None


def table(path: Path) -> list[tuple[int, list[str]]]:
    """The rows that are not empty, with their line numbers, under the separator that sets most file names apart."""
    content = text(path)

    def split(separator: str) -> list[tuple[int, list[str]]]:
        if separator == " ":
            rows = [(number, line.rsplit(None, 1)) for number, line in enumerate(content.splitlines(), 1)]
        else:
            reader = csv.reader(io.StringIO(content), delimiter=separator, skipinitialspace=True)
            rows = [(reader.line_num, row) for row in reader]
        return [(number, [cell.strip() for cell in row]) for number, row in rows if re.search(r"\w", "".join(row))]

    try:
        return max(map(split, ",;\t| "), key=lambda rows: sum(image_column(row) is not None for _, row in rows))
    except csv.Error as error:
        raise BadData(f"{path.name} is not a list of files and labels: {error}") from None


def inside(folder: Path, name: str, place: str) -> Path:
    relative = Path(name.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts or not (folder / relative).is_file():
        raise BadData(f"{place}: there is no `{name}` in the dataset's `samples`")
    return folder / relative


def coco(folder: Path, annotations: Path, names: list[str] | None) -> Dataset:
    try:
        document = json.loads(text(annotations))
        images = sorted(document["images"], key=lambda image: image["id"])
        files = [inside(folder, image["file_name"], annotations.name) for image in images]
        categories = sorted(document["categories"], key=lambda category: category["id"])
        by_name = {category["name"].casefold(): category for category in categories}
        boxes = [
            {key: box[key] for key in ("id", "image_id", "category_id", "bbox")}
            | {"area": box.get("area", box["bbox"][2] * box["bbox"][3]), "iscrowd": int(box.get("iscrowd", 0))}
            for box in document["annotations"]
        ]
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise BadData(f"{annotations.name} is not a COCO instances file: {error!r}") from None
    for name in names or []:
        if name.casefold() not in by_name:
            raise BadData(f"{annotations.name} has no category `{name}`")
    ordered = [by_name[name.casefold()] for name in names] if names else categories
    return Dataset(files, coco={"images": images, "annotations": boxes, "categories": ordered})
