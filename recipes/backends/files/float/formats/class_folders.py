"""Reads images whose folders are their classes."""

import re
from collections import Counter
from pathlib import Path

from . import splits
from .classes import labelled, numbered
from .dataset import BadData, Dataset, Request
from .files import folded, in_image_folder, some
from .splits import Split, subfolders

# What segmentation datasets call their folders.
NO_CLASS = re.compile(r"(jpeg)?images?(_\d)?|imgs?|labels|annotations|gt(fine|coarse)?|ground.?truth", re.IGNORECASE)


def read(request: Request) -> Dataset:
    """Without such folders, the images have no labels."""
    samples = request.samples
    found = splits.by_folder(samples.images)
    known = {folded(name) for name in request.names or []}
    known |= {name.split()[0] for name in known}
    elsewhere = []
    for split in found.values():
        folders = subfolders(split.images, class_depth(split, known))
        if len(folders) > 1:
            elsewhere += list(folders)
    known |= set(map(folded, elsewhere))

    def has_labels(split: Split) -> bool:
        folders = subfolders(split.images, class_depth(split, known))
        return len(folders) > 1 or any(folded(name) in known or (name.isdecimal() and known) for name in folders)

    choice = splits.choose(found, samples.images, has_labels, request.for_calibration)
    images = choice.split.images
    if not has_labels(choice.split):
        return choice.applied(Dataset(samples.paths(images)))
    depth = class_depth(choice.split, known)
    folders = subfolders(images, depth)
    classed = [image for members in folders.values() for image in members]
    strays = sorted(set(images) - set(classed))
    try:
        check_are_classes(folders, depth, strays, is_listed=bool(request.names))
    except BadData:
        if not request.for_calibration:
            raise
        return Dataset(samples.paths([image for image in images if in_image_folder(image)] or images))
    numbering = numbered([image.parts[depth] for image in classed], request.names, elsewhere)
    dataset = labelled(samples.paths(classed), numbering)
    if strays:
        dataset.notes.append(f"images that are in no class's folder are left out: {some(strays)}")
    return choice.applied(dataset)


def class_depth(split: Split, known: set[str]) -> int:
    """Where in an image's path its class is: below any folder that only wraps the classes."""
    depth = split.depth
    while len(folders := subfolders(split.images, depth)) == 1:
        [(name, members)] = folders.items()
        if (folded(name) in known and not splits.role(name)) or not subfolders(members, depth + 1):
            break
        if 2 * len(members) <= len(split.images):
            break
        depth += 1
    return depth


def check_are_classes(folders: dict[str, list[Path]], depth: int, strays: list[Path], is_listed: bool) -> None:
    names = some(list(folders))
    if len(strays) >= sum(map(len, folders.values())):
        raise BadData(
            f"its folders {names} may be classes, but {some(strays)} are in none; "
            "move every image into its class's folder, or all of them into one"
        )
    if is_listed:
        return
    if any(NO_CLASS.fullmatch(name) for name in folders):
        raise BadData(
            f"its folders {names} seem to hold images and their masks, which are not read; "
            "point `samples` at the images, or list the folders in `classes`"
        )
    inner = {name: list(subfolders(members, depth + 1)) for name, members in folders.items()}
    counts = Counter(name for names in inner.values() for name in names)
    repeated = [name for name, count in counts.items() if count > 1]
    if len(repeated) > 1 or any(splits.role(name) and len(inner[name]) > 1 for name in folders):
        raise BadData(
            f"its folders {names} hold folders such as `{(repeated or list(counts))[0]}`, so either may be the "
            "classes; point `samples` at the folder that holds the classes, or list them in `classes`"
        )
