"""Finds each image's own label file, beside it or in a folder of labels, and the split of those images to read."""

from collections.abc import Iterable
from pathlib import Path

from . import splits
from .data_yaml import Description
from .dataset import BadData, Request
from .files import IMAGE_FOLDERS, folded, in_image_folder, is_image, some

# Where an image has several label files, the first of these folders counts.
LABEL_FOLDERS = ["labels", "annotations"]


class Pairs:
    """Images with one label file each. `files` leads from an image in `samples` to its file in `folder`."""

    def __init__(self, request: Request, suffix: str) -> None:
        self.request = request
        self.folder = request.labels or request.samples
        self.candidates = self.folder.with_suffix(suffix)
        self.files = paired(request.samples.images, self.candidates)

    def choose(self, description: Description | None) -> splits.Choice:
        samples = self.request.samples
        images = samples.images
        # What lies outside images/ is a mask, a plot, or a prediction that the trainer saved with its labels.
        outside = []
        if any(map(in_image_folder, self.files)):
            images = [image for image in images if in_image_folder(image)]
            outside = sorted(image for image in self.files if not in_image_folder(image))
        found = splits.by_description(description.splits, samples, images) if description else {}
        found = found or splits.by_folder(images)
        found = found or splits.by_lists(filter(None, (samples, self.request.labels)), images)
        choice = splits.choose(found, images, self.has_labels, self.request.for_calibration)
        if not found and description and "val" in description.splits:
            stated = some(description.splits["val"])
            choice.split.notes.append(f"all images are scored, since the split `val` was not found at {stated}")
        if outside and not found:
            choice.split.notes.append(f"images outside its folder of images are left out: {some(outside)}")
        return choice

    def has_labels(self, split: splits.Split) -> bool:
        return any(image in self.files for image in split.images)

    def without_file(self, images: list[Path]) -> list[Path]:
        """Refuses them if they are most, and label files are left over: then the names do not match."""
        missing = [image for image in images if image not in self.files]
        if 2 * len(missing) > len(images):
            used = set(self.files.values())
            folders = {self.files[image].parent for image in images if image in self.files}
            unused = [file for file in self.candidates if file.parent in folders and file not in used]
            if 2 * len(unused) > len(missing):
                raise BadData(f"{some(missing)} have no label file, and {some(unused)} have no image; name them alike")
        return missing


def stem(file: Path) -> str:
    """Some tools call the labels of a.jpg a.jpg.txt."""
    return Path(file.stem).stem if is_image(file.stem) and not is_image(file.name) else file.stem


def by_parent(files: Iterable[Path]) -> dict[Path, list[Path]]:
    found: dict[Path, list[Path]] = {}
    for file in files:
        found.setdefault(file.parent, []).append(file)
    return found


def place(folder: Path) -> tuple[str, ...]:
    """The same for images/val, val/labels and val."""
    return tuple(part for part in map(folded, folder.parts) if part not in IMAGE_FOLDERS and part not in LABEL_FOLDERS)


def rank(folder: Path) -> int:
    parts = [part.lower() for part in folder.parts]
    return next((index for index, name in enumerate(LABEL_FOLDERS) if name in parts), len(LABEL_FOLDERS))


def paired(images: list[Path], files: list[Path]) -> dict[Path, Path]:
    """Pairs whole folders first, since train/ and val/ may each have a 0001.jpg."""
    by_name: dict[str, list[Path]] = {}
    for file in files:
        by_name.setdefault(folded(stem(file)), []).append(file)
    offers: dict[Path, dict[Path, dict[Path, Path]]] = {}
    for parent, members in by_parent(images).items():
        offers[parent] = {}
        for image in members:
            for file in by_name.get(folded(image.stem), []):
                offer = offers[parent].setdefault(file.parent, {})
                if image not in offer or stem(file) == image.stem:
                    offer[image] = file
    pairs: dict[Path, Path] = {}
    taken: set[Path] = set()
    for parent in list(offers):
        if alike := [folder for folder in offers[parent] if place(folder) == place(parent)]:
            pairs |= offers.pop(parent)[min(alike, key=rank)]
            taken.update(alike)
    # The rest have folders that are named differently, so only the files' names tell.
    owners: dict[Path, Path] = {}
    has_image_folder = any(map(in_image_folder, images))
    for parent, offered in offers.items():
        free = [folder for folder in offered if folder not in taken and not in_other_split(parent, folder)]
        if not free or (has_image_folder and not in_image_folder(parent / "any")):
            continue
        if len(free) > 1:
            raise BadData(f"both {free[0]}/ and {free[1]}/ have labels for its images; point `labels` at one")
        for image, file in offered[free[0]].items():
            if owners.setdefault(file, image).parent != parent:
                raise BadData(f"{file} may label {owners[file]} or {image}; keep labels in folders as the images are")
            pairs[image] = file
    return pairs


def in_other_split(images: Path, labels: Path) -> bool:
    first, second = ({splits.role(part) for part in folder.parts} - {None} for folder in (images, labels))
    return bool(first and second and first.isdisjoint(second))
