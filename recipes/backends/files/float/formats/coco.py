"""Reads COCO's instances files, and finds the right one in an export's folder."""

import json
import math
import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from . import splits
from .dataset import BadData, Dataset, Request
from .files import MAX_LARGE_FILE, content, folded, folders_of, inside, located, some, text

Entries = dict[int, dict[str, Any]]


def read(folder: Path, annotations: Path, names: list[str] | None, other_folders: Sequence[Path] = ()) -> Dataset:
    """The images are in `folder`, unless the first of them is only in one of the others."""
    try:
        document = json.loads(text(annotations))
        images = by_id(document["images"], "image")
        file_names = [image["file_name"] for image in images.values()]
        if file_names:
            folder = next((one for one in (folder, *other_folders) if located(one, file_names[0])), folder)
        files = [inside(folder, name, annotations.name) for name in file_names]
        sizes = {file: size for file, image in zip(files, images.values(), strict=True) if (size := stated_size(image))}
        categories = by_id(document["categories"], "category")
        boxes = [box(annotation, images, categories) for annotation in document["annotations"]]
        ordered = in_model_order(categories, empty_parent(categories, boxes), names, annotations.name)
    except KeyError as key:
        raise BadData(f"{annotations.name} is not a COCO instances file: {key} is missing") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise BadData(f"{annotations.name} is not a COCO instances file: {error}") from None
    listed = {"images": [{"id": key} for key in images], "categories": [{"id": key} for key in ordered]}
    truth = listed | {"annotations": boxes}
    return Dataset(files, coco=truth, upright=False, labelled_sizes=sizes, class_count=len(ordered))


def stated_size(image: dict[str, Any]) -> tuple[int, int] | None:
    width, height = (round(float(image.get(side) or 0)) for side in ("width", "height"))
    return (width, height) if min(width, height) > 0 else None


def empty_parent(categories: Entries, boxes: list[dict[str, Any]]) -> int | None:
    """Roboflow puts a category first that has no box, and is the `supercategory` of the others."""
    if len(categories) < 2:
        return None
    first, *others = categories
    parents = {key: folded(str(one.get("supercategory") or "none")).strip() for key, one in categories.items()}
    name = folded(str(categories[first].get("name") or "")).strip()
    is_root = parents[first] == "none" and name != "none"
    # A class that was added by hand may have another.
    is_parent = 2 * sum(parents[key] == name for key in others) > len(others)
    return first if is_root and is_parent and all(one["category_id"] != first for one in boxes) else None


def in_model_order(categories: Entries, parent: int | None, names: list[str] | None, file: str) -> list[int]:
    if not names:
        return [key for key in categories if key != parent]
    by_name: dict[str, list[int]] = {}
    for key, category in categories.items():
        by_name.setdefault(folded(category["name"]), []).append(key)
    ordered = []
    # From the end, since the parent may have its one child's name.
    for name in reversed(names):
        if not by_name.get(folded(name)):
            other = "other " if folded(name) in by_name else ""
            raise BadData(f"{file} has no {other}category `{name}`")
        ordered.append(by_name[folded(name)].pop())
    return ordered[::-1]


def find(request: Request) -> Dataset | None:
    """Reads the instances file that lies among the dataset's files; of several splits, the held-out one."""
    folder = request.labels or request.samples
    by_role: dict[str, list[Path]] = {}
    for file in folder.with_suffix(".json"):
        by_role.setdefault(role_of(file), []).append(file)
    for role in [*splits.held_out(by_role), "", "trainval", "train"]:
        files = [file for file in by_role.get(role, []) if has_instances(folder.root / file)]
        files = [file for file in files if "instances" in file.name.lower()] or files
        if len(files) > 1:
            raise BadData(f"it has several COCO files, {some(files)}; say `format: coco`, and name one under `labels`")
        if files:
            return read_split(request, folder.root, files[0], role, has_training="train" in by_role)
    return None


def role_of(file: Path) -> str:
    """Its name counts before its folders'."""
    roles = [splits.ROLES[word] for word in splits.words(str(file)) if word in splits.ROLES]
    return roles[-1] if roles else ""


def has_instances(path: Path) -> bool:
    data = content(path, MAX_LARGE_FILE).replace(b"\0", b"")
    return all(key in data for key in (b'"images"', b'"annotations"', b'"categories"'))


def read_split(request: Request, root: Path, file: Path, role: str, has_training: bool) -> Dataset:
    samples = request.samples
    by_folder = splits.by_folder(samples.images)
    # Splits may use the same names, so the file's own folder goes first, and another split's is never tried.
    fitting = [folder for folder in folders_of(samples.images) if role_of(folder) in (role, "") or not role]
    fitting.sort(key=lambda folder: (folder != file.parent, role_of(folder) != role))
    first, *others = samples.paths(fitting)
    dataset = read(first, root / file, request.names, others)
    scored = set(dataset.items)
    if role in ("val", "test") and "train" in by_folder:
        training = by_folder["train"].images
    else:
        training = samples.images if role in ("val", "test") and has_training else []
    spare = [path for path in samples.paths(training) if path not in scored]
    if request.for_calibration:
        return Dataset(spare) if spare else dataset
    if role == "train" and (unlabelled := splits.held_out(by_folder)):
        raise splits.only_training_has_labels(by_folder[unlabelled[0]].name, str(file))
    dataset.is_held_out = bool(spare)
    if len(scored) < len(samples.images):
        dataset.notes.append(f"only the images of {file} are scored: {len(scored)} of the {len(samples.images)}")
    return dataset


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
