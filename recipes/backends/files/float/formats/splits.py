"""Finds a dataset's splits, and takes a held-out one for scoring and the training one for calibration."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from .dataset import BadData, Dataset
from .files import IMAGE_FOLDERS, Folder, folded, folders_of, is_image, some, text

ROLES = {
    "train": "train",
    "training": "train",
    "trainval": "trainval",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "eval": "val",
    "test": "test",
    "testing": "test",
}
# What stands beside the role in names such as test_set and obj_train_data.
FILLERS = {"set", "data", "dataset", "split", "autosplit", "images", "imgs", "obj", "seg", "dev"}


@dataclass
class Split:
    name: str
    images: list[Path]
    # How many parts of each image's path lead to the split's folder.
    depth: int = 0
    notes: list[str] = field(default_factory=list)


@dataclass
class Choice:
    split: Split
    is_held_out: bool = False

    def applied(self, dataset: Dataset) -> Dataset:
        dataset.is_held_out = self.is_held_out
        dataset.notes = self.split.notes + dataset.notes
        return dataset


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.lower())


def role(name: str, ignored: Collection[str] = ()) -> str | None:
    """Which split a folder or list of this name is. A test_tube is none."""
    telling = [word for word in words(name) if word not in FILLERS and word not in ignored]
    return ROLES.get(telling[0]) if len(telling) == 1 else None


def held_out(roles: Collection[str]) -> list[str]:
    """Those to score on, the best first. Where there is a `trainval`, models learn from `val` too."""
    return [one for one in (("test", "val") if "trainval" in roles else ("val", "test")) if one in roles]


def subfolders(images: Iterable[Path], depth: int) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for image in images:
        if len(image.parts) > depth + 1:
            found.setdefault(image.parts[depth], []).append(image)
    return found


def add(splits: dict[str, Split], as_role: str, split: Split) -> None:
    """Joins those of one role, such as train2007 and train2012."""
    if other := splits.get(as_role):
        images = sorted({*other.images, *split.images})
        split = Split(f"{other.name}, {split.name}", images, split.depth, other.notes + split.notes)
    splits[as_role] = split


def by_folder(images: list[Path], depth: int = 0) -> dict[str, Split]:
    """Looks through folders that only wrap others. One `train` among other names is a class: the vehicle."""
    folders = subfolders(images, depth)
    # The dataset's name may stand in each, as in WIDER_train and WIDER_val.
    shared = set.intersection(*(set(words(name)) for name in folders)) - set(ROLES) if folders else set()
    roles = {name: role(name, shared) for name in folders}
    if len(set(roles.values()) - {None}) > 1 or (len(folders) > 1 and all(roles.values())):
        splits: dict[str, Split] = {}
        for name, members in folders.items():
            if found := roles[name]:
                add(splits, found, Split(name, members, depth + 1))
        return splits
    inner = [name for name in folders if name.lower() in IMAGE_FOLDERS or 2 * len(folders[name]) > len(images)]
    if len(inner) == 1 and (len(folders) == 1 or inner[0].lower() in IMAGE_FOLDERS):
        return by_folder(folders[inner[0]], depth + 1)
    return {}


def by_lists(folders: Iterable[Folder], images: list[Path]) -> dict[str, Split]:
    """From VOC's ImageSets/Main, or from a train.txt and its like, as Darknet has them."""
    splits: dict[str, Split] = {}
    for folder in folders:
        for file in folder.with_suffix(".txt"):
            parents = [part.lower() for part in file.parent.parts]
            is_for_another_task = "imagesets" in parents[:-1] and parents[-1] != "main"
            if (found := role(file.stem)) and not is_for_another_task:
                split = listed(folder.root / file, images)
                if split.images:
                    add(splits, found, split)
    return splits


def by_description(entries: dict[str, list[str]], samples: Folder, images: list[Path]) -> dict[str, Split]:
    """From a data.yaml. Nothing, if the split to score on is not where that says."""
    splits: dict[str, Split] = {}
    for as_role, written in entries.items():
        parts = [described(entry, samples, images) for entry in written if not is_image(entry)]
        if names := [entry for entry in written if is_image(entry)]:
            parts.append(named(as_role, names, images))
        for split in parts:
            if split.images:
                add(splits, as_role, split)
    if not held_out(splits) or held_out(splits)[0] != held_out(entries)[0]:
        return {}
    # In a data.yaml that was copied into one split, every entry seems to lead there.
    scored = held_out(splits)[0]
    if "train" in splits and splits["train"].images == splits[scored].images and entries["train"] != entries[scored]:
        del splits["train"]
    return splits


def parts_of(written: str) -> list[str]:
    return [folded(part) for part in re.split(r"[/\\]", written) if part not in ("", ".", "..")]


def nearest(written: list[str], candidates: Iterable[Path]) -> list[Path]:
    """Those whose paths end most like one that was written, since that is often another machine's.

    A candidate that has the other split's name where the two part is none: val/images is not train/images.
    """
    by_length: dict[int, list[Path]] = {}
    for candidate in candidates:
        length = 0
        for theirs, ours in zip(reversed(written), reversed(parts_of(str(candidate))), strict=False):
            if theirs != ours:
                if role(theirs) and role(ours) and role(theirs) != role(ours):
                    length = 0
                break
            length += 1
        if length:
            by_length.setdefault(length, []).append(candidate)
    return by_length[max(by_length)] if by_length else []


def described(entry: str, samples: Folder, images: list[Path]) -> Split:
    written = parts_of(entry)
    name = "/".join(written[-2:])
    if entry.lower().endswith(".txt"):
        files = nearest(written, samples.with_suffix(".txt"))
        return listed(samples.root / files[0], images) if len(files) == 1 else Split(name, [])
    folders = nearest(written, folders_of(images))
    if len(folders) != 1:
        return Split(name, [])
    return Split(str(folders[0]), [image for image in images if image.is_relative_to(folders[0])])


def listed(listing: Path, images: list[Path]) -> Split:
    return named(listing.name, text(listing).splitlines(), images)


def named(name: str, lines: list[str], images: list[Path]) -> Split:
    """Each line is an image's path, or only its name without the suffix."""
    by_name: dict[str, list[Path]] = {}
    for image in images:
        by_name.setdefault(folded(image.name), []).append(image)
        by_name.setdefault(folded(image.stem), []).append(image)
    found: set[Path] = set()
    absent = []
    for line in lines:
        written = parts_of(line.strip())
        if not written or line.lstrip().startswith("#"):
            continue
        fitting = by_name.get(written[-1], [])
        if len(written) > 1 and fitting:
            fitting = nearest([*written[:-1], folded(fitting[0].name)], fitting)
        if len(fitting) > 1:
            raise BadData(f"`{line.strip()}` in the split `{name}` may be {fitting[0]} or {fitting[1]}")
        found.update(fitting)
        if not fitting:
            absent.append(line.strip())
    notes = [f"images of the split `{name}` are not there: {some(absent)}"] if absent else []
    return Split(name, sorted(found), notes=notes)


def only_training_has_labels(scored: str, training: str) -> BadData:
    return BadData(
        f"its split `{scored}` has no labels, and `{training}` is what the model learned from; "
        "let `samples` hold only the one to score on"
    )


def choose(
    splits: dict[str, Split], images: list[Path], has_labels: Callable[[Split], bool], for_calibration: bool
) -> Choice:
    if not splits:
        return Choice(Split("", images))
    training = splits.get("train") or splits.get("trainval")
    candidates = [splits[one] for one in held_out(splits)] or list(splits.values())
    scored = next(filter(has_labels, candidates), candidates[0])
    taken = set(scored.images)
    spare = [image for image in training.images if image not in taken] if training else []
    if for_calibration:
        return Choice(Split(training.name, spare, training.depth) if training and spare else scored)
    if training and has_labels(training) and not has_labels(scored):
        raise only_training_has_labels(scored.name, training.name)
    if scored is training and has_labels(Split("", [image for image in images if image not in taken])):
        raise BadData(f"only its split `{scored.name}` was found; list the images to score on in a val.txt beside it")
    if len(taken) < len(images):
        scored.notes.append(f"only the split `{scored.name}` is scored: {len(taken)} of the {len(images)} images")
    if training and training is not scored and (shared := len(training.images) - len(spare)):
        scored.notes.append(f"{shared} images of the split to score on are also in the training split")
    return Choice(scored, is_held_out=bool(spare))
