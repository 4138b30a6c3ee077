"""Reads the data.yaml of Ultralytics' trainers, which names a dataset's classes and splits."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from .dataset import BadData, Request
from .files import MIB, some, start, text

SUFFIXES = (".yaml", ".yml")
SPLIT_KEYS = {"train": "train", "validation": "val", "valid": "val", "val": "val", "test": "test"}
MAX_CLASSES = 100_000


@dataclass
class Description:
    names: list[str] | None
    class_count: int | None
    # For train, val and test: folders, images and lists of images, as written.
    splits: dict[str, list[str]]
    # Whether each row has keypoints after its box.
    has_keypoints: bool


def find(request: Request) -> Description | None:
    """The one in the dataset's folders. Of several that differ, that which is called data.yaml counts."""
    found: dict[Path, Description] = {}
    for folder in filter(None, (request.labels, request.samples)):
        for file in folder.with_suffix(*SUFFIXES):
            if file.stem.lower() == "data" or describes_data(start(folder.root / file)):
                found[file] = read(folder.root / file)
    files = [file for file in found if file.stem.lower() == "data"] or list(found)
    if any(found[file] != found[files[0]] for file in files):
        raise BadData(f"{some(files)} describe it differently; keep one, or call the right one data.yaml")
    return found[files[0]] if files else None


def describes_data(content: str) -> bool:
    """A network's YAML has `nc` too, and that of a training run has `val`."""
    keys = set(re.findall(r"""(?:^|[{,])\s*["']?(names|nc|train)["']?\s*:""", content, re.MULTILINE))
    return "names" in keys or keys == {"nc", "train"}


def read(path: Path) -> Description:
    try:
        # This loader gives only text, so that a class called `no` or `007` keeps its name.
        document = yaml.load(text(path, MIB), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise BadData(f"{path.name} is not valid YAML: {' '.join(str(error).split())[:200]}") from None
    if not isinstance(document, dict):
        raise BadData(f"{path.name} has no keys such as `names`")
    names = class_names(document.get("names"), path)
    count = len(names) if names else None
    if stated := document.get("nc"):
        if not isinstance(stated, str) or not re.fullmatch(r"[1-9][0-9]{0,4}(\.0)?", stated):
            raise BadData(f"{path.name}: `nc` must be the number of classes")
        count = int(float(stated))
        if names and count != len(names):
            raise BadData(f"{path.name} has {len(names)} `names`, and `nc` is {count}")
    splits = {}
    for key, role in SPLIT_KEYS.items():
        entries = document[key] if isinstance(document.get(key), list) else [document.get(key)]
        if written := [entry for entry in entries if isinstance(entry, str) and entry not in ("", "null", "~")]:
            splits[role] = written
    return Description(names, count, splits, "kpt_shape" in document)


def class_names(names: Any, path: Path) -> list[str] | None:
    if not names:
        return None
    if isinstance(names, dict):
        if set(names) != {str(number) for number in range(len(names))}:
            raise BadData(f"{path.name}: the {len(names)} `names` must be numbered from 0 to {len(names) - 1}")
        names = [names[str(number)] for number in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) and name.strip() for name in names):
        raise BadData(f"{path.name}: `names` must list a name for each class")
    return [name.strip() for name in names]
