"""Reads samples and labels that are kept as arrays: IDX, .npy and .npz."""

import gzip
import math
import re
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import splits
from .classes import numbered
from .dataset import BadData, Dataset, Request

LABEL_NAMES = {"labels", "label", "y", "targets", "target"}
NUMBERS = "biuf"
# An archive's arrays are held in memory, where a .npy file is only mapped.
MAX_UNPACKED_GIB = 4
MAX_CLASS = 1 << 31


@dataclass
class Archive:
    """The split of an .npz file that is read."""

    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    labels: NDArray[Any] | None = None
    is_held_out: bool = False
    notes: list[str] = field(default_factory=list)


def read(request: Request, kind: str, input_names: Collection[str]) -> Dataset:
    path = request.samples.only_file()
    load = idx if kind == "idx" else npy
    if kind == "npz" or (kind == "npy" and is_archive(path)):
        archive = npz(path, input_names, request.for_calibration)
        dataset = Dataset(first_of(archive, path), arrays=archive.arrays)
        dataset.is_held_out = archive.is_held_out
        dataset.notes = archive.notes
        labels = archive.labels
    else:
        dataset = Dataset(load(path))
        labels = None
    if request.for_calibration and dataset.is_held_out and request.labels:
        # Labels that are given apart are those of the split that is scored.
        return dataset
    if request.labels:
        file = request.labels.only_file()
        labels = archived_labels(file, input_names) if is_archive(file) else load(file)
    if labels is not None:
        add_labels(dataset, labels, request.names)
    return dataset


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def idx(path: Path) -> NDArray[Any]:
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise BadData(f"{path.name} is not a whole gzip file") from None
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


def npz(path: Path, input_names: Collection[str], for_calibration: bool) -> Archive:
    if not is_archive(path):
        raise BadData(f"{path.name} is not an .npz file; save it with numpy.savez, or say `format: npy` for one array")
    try:
        with np.load(path, allow_pickle=False) as stored:
            if sum(member.file_size for member in stored.zip.infolist()) > MAX_UNPACKED_GIB << 30:
                raise BadData(f"{path.name} unpacks to more than {MAX_UNPACKED_GIB} GiB; save fewer samples")
            archive = Archive()
            keys = split_to_read(stored.files, input_names, for_calibration, archive)
            for name, key in keys.items():
                array = member(stored, key, path)
                if is_labels(name, input_names) and len(keys) > 1:
                    if archive.labels is not None:
                        raise BadData(f"{path.name} has more than one array of labels; keep one")
                    archive.labels = array
                elif array.dtype.kind in NUMBERS and array.ndim > 0:
                    archive.arrays[name] = array
                elif name in input_names or len(keys) == 1:
                    raise BadData(f"the array `{key}` of {path.name} must hold numbers, with one sample a row")
                else:
                    archive.notes.append(f"the array `{key}` of {path.name} holds no samples, and was not used")
            return archive
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError):
        raise BadData(f"{path.name} is not a whole .npz file") from None


def member(stored: Any, key: str, path: Path) -> NDArray[Any]:
    try:
        array = stored[key]
    except (ValueError, MemoryError) as error:
        if "pickle" in str(error):
            raise BadData(
                f"the array `{key}` of {path.name} holds Python objects, and loading those could run code; "
                "save an array of numbers, with samples of one shape"
            ) from None
        array = None
    if not isinstance(array, np.ndarray):
        raise BadData(f"`{key}` in {path.name} is not a whole array")
    return array


def is_labels(name: str, input_names: Collection[str]) -> bool:
    return name.lower() in LABEL_NAMES and name not in input_names


def split_to_read(
    keys: list[str], input_names: Collection[str], for_calibration: bool, archive: Archive
) -> dict[str, str]:
    """Its arrays' keys, by their names without the split: Keras has x_test and y_test, and others test_images."""
    by_role: dict[str, dict[str, str]] = {}
    roles = "|".join(splits.ROLES)
    for key in keys:
        match = re.search(rf"^({roles})(?:_|$)|_({roles})$", key, re.IGNORECASE)
        if match and key not in input_names:
            name = key[: match.start()] + key[match.end() :]
            by_role.setdefault(splits.ROLES[(match[1] or match[2]).lower()], {})[name] = key
        else:
            by_role.setdefault("", {})[key] = key
    common = by_role.pop("", {})
    if not by_role:
        return common
    labelled = [role for role, names in by_role.items() if any(is_labels(name, input_names) for name in names)]
    candidates = splits.held_out(by_role) or list(by_role)
    scored = next((role for role in candidates if role in labelled), candidates[0])
    archive.is_held_out = "train" in by_role and scored != "train"
    if for_calibration:
        return by_role["train" if archive.is_held_out else scored] | common
    if labelled and scored not in labelled:
        raise splits.only_training_has_labels(scored, labelled[0])
    if len(by_role) > 1:
        archive.notes.append(f"only the split `{scored}` is scored: the arrays {', '.join(by_role[scored].values())}")
    return by_role[scored] | common


def first_of(archive: Archive, path: Path) -> NDArray[Any]:
    if not archive.arrays:
        raise BadData(f"{path.name} has no array of samples")
    if len({len(array) for array in archive.arrays.values()}) > 1:
        counts = ", ".join(f"`{name}` has {len(array)}" for name, array in archive.arrays.items())
        raise BadData(f"each array of {path.name} must have one row a sample, and {counts}")
    return next(iter(archive.arrays.values()))


def archived_labels(path: Path, input_names: Collection[str]) -> NDArray[Any]:
    archive = npz(path, input_names, for_calibration=False)
    if archive.labels is None and len(archive.arrays) != 1:
        raise BadData(f"{path.name} has no array called `labels`")
    return first_of(archive, path) if archive.labels is None else archive.labels


def add_labels(dataset: Dataset, labels: NDArray[Any], names: list[str] | None) -> None:
    count = len(dataset.items)
    dataset.class_count = len(names) if names else None
    if labels.ndim == 2 and len(labels) == count and labels.shape[1] > 1 and labels.dtype.kind in NUMBERS:
        if not np.isin(labels, (0, 1)).all() or (labels.sum(axis=1) != 1).any():
            raise BadData(f"the labels have the shape {list(labels.shape)}, and are not one-hot: one 1 a row")
        if names and len(names) != labels.shape[1]:
            raise BadData(f"the labels are one-hot for {labels.shape[1]} classes, and `classes` lists {len(names)}")
        dataset.class_count = labels.shape[1]
        labels = labels.argmax(axis=1)
    if labels.ndim == 0 or labels.size != count or len(labels) != count:
        raise BadData(f"there are {count} samples, and the labels have the shape {list(labels.shape)}")
    if labels.dtype.kind in "US":
        written = [label.decode(errors="replace") if isinstance(label, bytes) else label for label in labels.flat]
        numbering = numbered([label.strip() for label in written], names)
        dataset.labels = numbering.numbers
        dataset.class_count = numbering.class_count
        dataset.sorted_names = numbering.sorted_names
        return
    numbers = labels.ravel().astype(np.float64) if labels.dtype.kind in NUMBERS else np.array([-1])
    if not ((numbers >= 0) & (numbers < MAX_CLASS) & (numbers == np.floor(numbers))).all():
        raise BadData("labels must be class numbers from 0")
    dataset.labels = [int(number) for number in numbers]
    if names and (highest := max(dataset.labels, default=0)) >= len(names):
        raise BadData(f"there is no class {highest}: the {len(names)} `classes` are numbered from 0")
