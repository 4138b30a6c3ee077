"""Reads each dataset format into a list of samples with their labels. Images are opened only when used."""

import csv
import gzip
import io
import itertools
import json
import math
import os
import re
import unicodedata
from collections.abc import Container
from dataclasses import dataclass, field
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
    # How many class names were numbered alphabetically, which is right only if they are all of the model's.
    sorted_names: int | None = None
    # How many classes the dataset names, by its `classes` or by its labels. Bare class numbers say nothing of it.
    class_count: int | None = None
    # For a model with several inputs, the arrays by name. `items` is then the first of them.
    arrays: dict[str, NDArray[Any]] | None = None
    # What the user should know about how it was read. Each becomes a warning of the cells that are scored on it.
    notes: list[str] = field(default_factory=list)


def read(kind: str, folder: Path) -> Dataset:
    """`folder` has the dataset's `samples`, `labels` and `classes`, each in a folder of that name."""
    labels, classes = (only_file(folder / name) if (folder / name).exists() else None for name in ("labels", "classes"))
    names = [line.strip() for line in text(classes).splitlines() if line.strip()] if classes else None
    if classes and not names:
        raise BadData(f"{classes.name} lists no class")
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


def folded(name: str) -> str:
    """The same for all ways to type a name: in any case, and with accents composed or not."""
    return unicodedata.normalize("NFKC", name).casefold()


def labelled(files: list[Path], labels: list[str], names: list[str] | None) -> Dataset:
    """By the list of classes; else numbers stand for themselves, and names are numbered alphabetically."""
    # A table that has been through pandas writes 3 as 3.0.
    labels = [re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", label) for label in labels]
    numbers = [label for label in labels if re.fullmatch(r"[-+]?\d[\d.,\s]*", label)]
    if names is None and numbers:
        if odd := next((label for label in labels if not re.fullmatch(r"\d{1,9}", label)), None):
            raise BadData(f"the labels mix class numbers with names, such as `{odd}`; list them all in `classes`")
        return Dataset(files, [int(label) for label in labels])
    is_listed, names = bool(names), names or alphabetical(labels)
    # A line such as `n01440764 tench` also answers to its first word, and to its number.
    meanings: list[dict[str, list[int]]] = [{}, {}, {}]
    for index, name in enumerate(names):
        for meaning, spelling in zip(meanings, (name, name.split()[0], str(index)), strict=True):
            meaning.setdefault(folded(spelling), []).append(index)

    def number(label: str) -> int:
        found = next((meaning[folded(label)] for meaning in meanings if folded(label) in meaning), None)
        if found is None:
            raise BadData(f"the label `{label}` is not in the dataset's `classes`")
        if len(found) > 1:
            raise BadData(f"the label `{label}` fits classes {found[0]} and {found[1]}; write its number instead")
        return found[0]

    classes = [number(label) for label in labels]
    return Dataset(files, classes, sorted_names=None if is_listed else len(names), class_count=len(names))


def alphabetical(labels: list[str]) -> list[str]:
    """The classes that the labels name. One too many, or another order, would renumber the rest without a sign."""
    typed = {folded(label): label for label in reversed(labels)}
    names = [typed[key] for key in sorted(typed)]
    by_letters: dict[str, str] = {}
    for name in names:
        other = by_letters.setdefault(re.sub(r"[\W_]", "", folded(name)), name)
        if other != name:
            raise BadData(f"the labels {other!r} and {name!r} may be one class; correct one, or list the `classes`")
    for first, second in itertools.pairwise(names):
        if first > second and len(set(labels)) == len(names):
            raise BadData(f"tools differ on whether `{first}` comes before `{second}`; list the `classes` in order")
    return names


def image_folder(folder: Path, names: list[str] | None) -> Dataset:
    found = (path.relative_to(folder) for path in folder.rglob("*") if is_image(path.name))
    files = sorted(path for path in found if not any(part.startswith((".", "__MACOSX")) for part in path.parts))
    if not files:
        raise BadData("the dataset's folder has no images")
    classes = [file.parts[0] for file in files if len(file.parts) > 1]
    has_classes = len(classes) == len(files) and (names is not None or len(set(classes)) > 1)
    paths = [folder / file for file in files]
    return labelled(paths, classes, names) if has_classes else Dataset(paths)


def image_list(folder: Path, listing: Path, names: list[str] | None) -> Dataset:
    rows = table(listing, folder)
    start = next((index for index, (_, row) in enumerate(rows) if any(map(is_image, row))), None)
    if start is None or all(image_column(row) is None for _, row in rows):
        raise BadData(f"{listing.name} has no row with an image's file name and a label")
    header = [cell.casefold() for cell in rows[start - 1][1]] if start else []
    first = rows[start][1]
    file_at = next((at for at, cell in enumerate(header) if cell in FILE_HEADINGS), image_column(first) or 0)
    label_at = next((at for at, cell in enumerate(header) if cell in LABEL_HEADINGS), None)
    if label_at is None and len([cell for cell in first if cell]) > 2:
        raise BadData(f"{listing.name} has more than two columns; head the one with the labels `label`")
    if label_at is None:
        label_at = next((at for at, cell in enumerate(first) if cell and at != file_at), len(first))
    files, labels = [], []
    for line, row in rows[start:]:
        if len(row) <= max(file_at, label_at) or not row[label_at] or not row[file_at]:
            raise BadData(f"{listing.name}, line {line}: a file name and a label are needed")
        files.append(inside(folder, row[file_at], f"{listing.name}, line {line}"))
        labels.append(row[label_at])
    return labelled(files, labels, names)


def is_image(name: str) -> bool:
    return Path(name).suffix.lower() in IMAGE_SUFFIXES


def image_column(row: list[str]) -> int | None:
    found = (at for at, cell in enumerate(row) if is_image(cell))
    return next(found, None) if len([cell for cell in row if cell]) > 1 else None


def table(path: Path, folder: Path) -> list[tuple[int, list[str]]]:
    """The rows that are not empty, with their line numbers, under the separator that sets most file names apart."""
    content = text(path)

    def split(separator: str) -> list[tuple[int, list[str]]]:
        if separator == " ":
            rows = [(number, line.rsplit(None, 1)) for number, line in enumerate(content.splitlines(), 1)]
        else:
            reader = csv.reader(io.StringIO(content), delimiter=separator, skipinitialspace=True)
            rows = [(reader.line_num, row) for row in reader]
        return [(number, [cell.strip() for cell in row]) for number, row in rows if re.search(r"\w", "".join(row))]

    def merit(rows: list[tuple[int, list[str]]]) -> tuple[int, int]:
        # A comma in a note also leaves a field that ends like an image's name, but not one that exists.
        names = [row[at] for _, row in rows if (at := image_column(row)) is not None]
        return sum(located(folder, name) is not None for name in names), len(names)

    try:
        return max(map(split, ",;\t| "), key=merit)
    except csv.Error as error:
        raise BadData(f"{path.name} is not a list of files and labels: {error}") from None


def located(folder: Path, name: str) -> Path | None:
    name = name.replace("\\", "/")
    # macOS stores accents apart from their letters, and most editors do not.
    for spelling in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
        relative = Path(spelling)
        if not relative.is_absolute() and ".." not in relative.parts and os.path.isfile(folder / relative):
            return folder / relative
    return None


def inside(folder: Path, name: str, place: str) -> Path:
    if path := located(folder, name):
        return path
    raise BadData(f"{place}: there is no `{name}` in the dataset's `samples`")


def coco(folder: Path, annotations: Path, names: list[str] | None) -> Dataset:
    try:
        document = json.loads(text(annotations))
        images = by_id(document["images"], "image")
        files = [inside(folder, image["file_name"], annotations.name) for image in images.values()]
        categories = by_id(document["categories"], "category")
        by_name = {folded(category["name"]): key for key, category in categories.items()} if names else {}
        boxes = [box(annotation, images, categories) for annotation in document["annotations"]]
    except KeyError as key:
        raise BadData(f"{annotations.name} is not a COCO instances file: {key} is missing") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise BadData(f"{annotations.name} is not a COCO instances file: {error}") from None
    for name in names or []:
        if folded(name) not in by_name:
            raise BadData(f"{annotations.name} has no category `{name}`")
    ordered = [by_name[folded(name)] for name in names] if names else list(categories)
    listed = {"images": [{"id": key} for key in images], "categories": [{"id": key} for key in ordered]}
    return Dataset(files, coco=listed | {"annotations": boxes})


def whole(value: Any) -> int:
    if not re.fullmatch(r"-?\d{1,18}(\.0)?", str(value)):
        raise ValueError(f"the id {value!r} is not a whole number")
    return int(str(value).removesuffix(".0"))


def by_id(entries: list[dict[str, Any]], what: str) -> dict[int, dict[str, Any]]:
    found: dict[int, dict[str, Any]] = {}
    for entry in sorted(entries, key=lambda entry: whole(entry["id"])):
        if found.setdefault(whole(entry["id"]), entry) != entry:
            raise ValueError(f"more than one {what} has the id {entry['id']}")
    return found


def box(annotation: dict[str, Any], images: Container[int], categories: Container[int]) -> dict[str, Any]:
    """One that belongs to nothing would be left out of the score without a sign."""
    ids = {key: whole(annotation[key]) for key in ("image_id", "category_id")}
    for (key, value), known in zip(ids.items(), (images, categories), strict=True):
        if value not in known:
            raise ValueError(f"an annotation has the {key} {value}, which is not listed")
    try:
        left, top, width, height = map(float, annotation["bbox"])
    except (TypeError, ValueError):
        left = top = width = height = math.nan
    if not math.isfinite(left + top + width + height) or min(width, height) < 0:
        raise ValueError(f"the bbox {annotation['bbox']} in image {ids['image_id']} is not [left, top, width, height]")
    return ids | {"bbox": [left, top, width, height], "iscrowd": int(float(annotation.get("iscrowd") or 0))}
