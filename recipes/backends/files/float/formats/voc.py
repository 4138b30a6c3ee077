"""Reads Pascal VOC's labels: an XML file an image."""

import math
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from . import classes, data_yaml
from .boxes import Box, as_coco
from .dataset import BadData, Dataset, Request
from .files import MAX_SMALL_FILE, content, some
from .pairs import Pairs

CORNERS = ("xmin", "ymin", "xmax", "ymax")
DIFFICULT = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


@dataclass
class Object:
    name: str
    corners: list[float]
    is_difficult: bool


@dataclass
class Annotation:
    size: tuple[int, int] | None
    objects: list[Object]


def read(request: Request, pairs: Pairs | None = None) -> Dataset:
    pairs = pairs or Pairs(request, ".xml")
    description = data_yaml.find(request)
    choice = pairs.choose(description)
    images = [image for image in choice.split.images if image in pairs.files]
    if request.for_calibration:
        return Dataset(request.samples.paths(images or choice.split.images))
    if not images:
        raise BadData(
            f"no image has a label file, such as {choice.split.images[0].stem}.xml; point `samples` at the folder "
            "that holds both JPEGImages/ and Annotations/, or name the labels' folder under `labels`"
        )
    paths = request.samples.paths(images)
    dataset = choice.applied(Dataset(paths))
    if missing := pairs.without_file(choice.split.images):
        dataset.notes.append(f"images without an XML file are left out: {some(missing)}")
    # All splits are read: one of them may lack a class.
    annotations = {image: annotation(pairs.folder.root, file) for image, file in pairs.files.items()}
    everything = [one for labels in annotations.values() for one in labels.objects]
    scored = [(index, one) for index, image in enumerate(images) for one in annotations[image].objects]
    names = request.names or classes.kept_with_labels(request, description)
    numbering = classes.numbered([one.name for _, one in scored], names, [one.name for one in everything])
    # VOC's corners are the first and last pixel, counted from 1. Some tools write edges from 0, which a 0 gives away.
    first_pixel = 0 if any(min(one.corners) < 1 for one in everything) else 1
    boxes = []
    for (index, one), number in zip(scored, numbering.numbers, strict=True):
        xmin, ymin, right, bottom = one.corners
        left, top = xmin - first_pixel, ymin - first_pixel
        boxes.append(Box(index, number, [left, top, right - left, bottom - top], one.is_difficult))
    for image, path in zip(images, paths, strict=True):
        if size := annotations[image].size:
            dataset.labelled_sizes[path] = size
    dataset.class_count = numbering.class_count
    dataset.sorted_names = numbering.sorted_names
    dataset.coco = as_coco(boxes, len(images), numbering.class_count)
    return dataset


def annotation(root: Path, file: Path) -> Annotation:
    data = content(root / file, MAX_SMALL_FILE)
    # Entities can expand to gigabytes. Without its zero bytes, UTF-16 is caught too.
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise BadData(f"{file} declares XML entities, which Pascal VOC does not use")
    try:
        document = ElementTree.fromstring(data.lstrip(b" \t\r\n"))
        for element in document.iter():
            # Without its namespace.
            element.tag = element.tag.rpartition("}")[2].lower()
        if document.tag != "annotation":
            raise ValueError(f"it starts with <{document.tag}>, and not <annotation>")
        # The parts of an object, such as a person's hands, lie inside it and are not scored.
        objects = [one_object(element) for element in document.iter("object")]
        return Annotation(stated_size(document), objects)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise BadData(f"{file} is not a Pascal VOC file: {error}") from None


def stated_size(document: ElementTree.Element) -> tuple[int, int] | None:
    """Tools that did not open the image leave it out, or write 0."""
    if not all(document.findtext(f"size/{side}", "").strip() for side in ("width", "height")):
        return None
    width, height = (round(number(document, f"size/{side}")) for side in ("width", "height"))
    return (width, height) if min(width, height) > 0 else None


def one_object(element: ElementTree.Element) -> Object:
    name = element.findtext("name", "").strip()
    if not name:
        raise ValueError("an <object> has no <name>")
    if len(element.findall("bndbox")) != 1:
        raise ValueError(f"the object `{name}` must have one <bndbox>")
    corners = [number(element, f"bndbox/{corner}") for corner in CORNERS]
    if corners[2] < corners[0] or corners[3] < corners[1]:
        raise ValueError(f"the box of `{name}` ends before it starts")
    if max(corners) <= 1 and not all(corner.is_integer() for corner in corners):
        raise ValueError(f"the box of `{name}` is in shares of the image, and pixels are needed")
    difficult = element.findtext("difficult", "").strip().lower().removesuffix(".0")
    if difficult not in DIFFICULT:
        raise ValueError(f"<difficult> is `{difficult}`, and not 0 or 1")
    return Object(name, corners, DIFFICULT[difficult])


def number(element: ElementTree.Element, path: str) -> float:
    written = element.findtext(path, "").strip()
    try:
        value = float(written)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{path} is `{written[:40]}`, and a number is needed")
    return value
