"""Reads lists of classes, and gives each label its class's number."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import data_yaml
from .dataset import BadData, Dataset, Request
from .files import MAX_SMALL_FILE, folded, is_image, start, text

# As labelImg, Label Studio and Roboflow name them. Darknet's end in `.names`.
CLASS_FILES = {"classes.txt", "_classes.txt", "_darknet.labels"}
# These list either the classes, or each image with its label.
MAYBE_CLASS_FILES = {"labels.txt", "label_list.txt"}


@dataclass
class Numbering:
    numbers: list[int]
    class_count: int | None = None
    sorted_names: int | None = None


def listed(path: Path) -> list[str]:
    """The names in a text file, one a line, or in a data.yaml."""
    if path.suffix.lower() in data_yaml.SUFFIXES:
        names = data_yaml.read(path).names
    else:
        names = [line.strip() for line in text(path, MAX_SMALL_FILE).splitlines() if line.strip()]
    if not names:
        raise BadData(f"{path.name} lists no class")
    return names


def lists_classes(path: Path) -> bool:
    if path.name.lower() in MAYBE_CLASS_FILES:
        lines = [line.strip() for line in start(path).splitlines() if line.strip()]
        names_images = any(map(is_image, re.split(r"""[\s,;|"']""", " ".join(lines))))
        return bool(lines) and len(set(lines)) == len(lines) and not names_images
    return path.name.lower() in CLASS_FILES or path.suffix.lower() == ".names"


def kept_with_labels(request: Request, description: data_yaml.Description | None) -> list[str] | None:
    """The names that the dataset's own folders list."""
    if description and description.names:
        return description.names
    found: dict[Path, list[str]] = {}
    for folder in filter(None, (request.labels, request.samples)):
        for file in folder.files:
            if lists_classes(folder.root / file):
                found[file] = listed(folder.root / file)
    for first, second in itertools.pairwise(found):
        if found[first] != found[second]:
            raise BadData(f"{first} and {second} list different classes; correct or remove one")
    return next(iter(found.values()), None)


def numbered(labels: Sequence[str], names: list[str] | None, elsewhere: Sequence[str] = ()) -> Numbering:
    """By the list of classes; else numbers stand for themselves, and names are numbered alphabetically.

    `elsewhere` has the labels of the dataset's other splits, since this one may lack a class.
    """
    # A table that has been through pandas writes 3 as 3.0.
    known = [re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", label) for label in (*labels, *elsewhere)]
    labels = known[: len(labels)]
    if names is None and any(re.fullmatch(r"[-+]?\d[\d.,\s]*", label) for label in known):
        if odd := next((label for label in known if not re.fullmatch(r"\d{1,9}", label)), None):
            raise BadData(f"the labels mix class numbers with names, such as `{odd}`; list them all in `classes`")
        return Numbering([int(label) for label in labels])
    is_listed = bool(names)
    names = names or alphabetical(known)
    # A line such as `n01440764 tench` also answers to its first word, and to its number.
    meanings: list[dict[str, list[int]]] = [{}, {}, {}]
    for index, name in enumerate(names):
        for meaning, spelling in zip(meanings, (name, (name.split() or [name])[0], str(index)), strict=True):
            meaning.setdefault(folded(spelling), []).append(index)

    def number(label: str) -> int:
        found = next((meaning[folded(label)] for meaning in meanings if folded(label) in meaning), None)
        if found is None:
            raise BadData(f"the label `{label}` is not in the dataset's `classes`")
        if len(found) > 1:
            raise BadData(f"the label `{label}` fits classes {found[0]} and {found[1]}; write its number instead")
        return found[0]

    return Numbering([number(label) for label in labels], len(names), None if is_listed else len(names))


def labelled(files: list[Path], numbering: Numbering) -> Dataset:
    return Dataset(files, numbering.numbers, class_count=numbering.class_count, sorted_names=numbering.sorted_names)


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
