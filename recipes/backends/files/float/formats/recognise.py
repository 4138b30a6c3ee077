"""Reads `format: images`: finds out which labels a folder has, and stops at any that it cannot use."""

import re
from dataclasses import replace
from pathlib import Path

from . import class_folders, classes, coco, lists, splits, voc, yolo
from .dataset import BadData, Dataset, Request
from .files import IMAGE_SUFFIXES, Folder, folded, some, start
from .pairs import Pairs

TABLES = (".csv", ".tsv", ".txt")
# The end of an image's name.
SUFFIX = re.compile(rf"(?:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})\b")


def read(request: Request) -> Dataset:
    samples = request.samples
    if (pairs := Pairs(request, ".txt")).files:
        return yolo.read(request, pairs)
    if (pairs := Pairs(request, ".xml")).files:
        return voc.read(request, pairs)
    is_listed = bool(request.names)
    request = replace(request, names=request.names or classes.kept_with_labels(request, None))
    if dataset := coco.find(request):
        return dataset
    if request.labels and len(request.labels.files) == 1:
        return lists.read(samples.root, request.labels.only_file(), request.names)
    if request.labels and not request.for_calibration:
        raise BadData(f"no file of its `labels` is named as an image is, such as {samples.images[0].stem}.txt")
    others = other_labels(samples)
    tables = samples.paths([file for file in others if file.suffix.lower() in TABLES])
    is_headed = len(tables) == 1 and lists.is_headed_as_labels(tables[0], tables[0].parent)
    # A list is written to say the classes, while folders may as well be days or cameras. But only they show the splits.
    if is_headed and not splits.by_folder(samples.images):
        return lists.read(tables[0].parent, tables[0], request.names)
    dataset = class_folders.read(request)
    if dataset.labels and not any(contradicts(table, dataset) for table in tables):
        return dataset
    if is_headed:
        return lists.read(tables[0].parent, tables[0], request.names)
    if request.for_calibration:
        return dataset
    if others:
        raise BadData(
            f"its labels seem to be in {some(others)}, which `format: images` cannot read; for a list of files and "
            "classes, say `format: csv` and name it under `labels`; to score without labels, point `samples` at a "
            "folder with only images"
        )
    if is_listed:
        raise BadData("it has `classes`, and no labels were found; name them under `labels`, or remove `classes`")
    return dataset


def contradicts(table: Path, by_folder: Dataset) -> bool:
    """Whether a table is a list of labels that groups the images otherwise than their folders do."""
    try:
        listed = lists.read(table.parent, table, None)
    except BadData:
        return False
    folder_of = dict(zip(by_folder.items, by_folder.labels or [], strict=True))
    labelled = zip(listed.items, listed.labels or [], strict=True)
    pairs = {(folder_of[image], label) for image, label in labelled if image in folder_of}
    return len(pairs) > min(len({folder for folder, _ in pairs}), len({label for _, label in pairs}))


def other_labels(samples: Folder) -> list[Path]:
    """Files that are named after an image, lie in a folder for labels, or say something of an image by name."""
    stems = {folded(image.stem) for image in samples.images}
    found = []
    for file in samples.with_suffix(*TABLES, ".json", ".jsonl", ".xml"):
        is_named_so = folded(file.stem) in stems or re.search(r"(?<!un)label|annotation", str(file).lower())
        if classes.lists_classes(samples.root / file):
            continue
        if is_named_so or describes_images(samples.root / file, stems):
            found.append(file)
    return found


def describes_images(path: Path, stems: set[str]) -> bool:
    if path.name.lower().startswith(("readme", "licen")):
        return False
    content = folded(start(path))
    for match in SUFFIX.finditer(content):
        before = content[max(0, match.start() - 255) : match.start()]
        name = re.split(r"""["'\n\t,;|/\\>]""", before)[-1].strip()
        # A bare list of files, or of their checksums, has nothing after the name.
        has_more = content[match.end() : match.end() + 80].partition("\n")[0].strip()
        if name in stems and (has_more or path.suffix.lower() != ".txt"):
            return True
    return False
