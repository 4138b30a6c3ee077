"""What a reader is asked for, and what it gives."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

if TYPE_CHECKING:
    from .files import Folder


class BadData(Exception):
    """The user's data is at fault, and the message says how."""


@dataclass
class Request:
    samples: "Folder"
    labels: "Folder | None"
    # The recipe's `classes`, in the model's order.
    names: list[str] | None
    # Calibration takes the training split, and needs no labels.
    for_calibration: bool


@dataclass
class Dataset:
    items: list[Path] | NDArray[Any]
    labels: list[int] | None = None
    # The annotations, with `images` in the order of `items`. With `open_categories`, the model may have more classes.
    coco: dict[str, Any] | None = None
    # Whether the boxes are shares of their image's width and height, and not pixels.
    boxes_are_shares: bool = False
    # Whether an image is turned as its EXIF tag says, unless only the other way fits its labelled size.
    upright: bool = True
    # The width and height that the labels state for an image.
    labelled_sizes: dict[Path, tuple[int, int]] = field(default_factory=dict)
    # How many class names were numbered alphabetically, which is right only if they are all of the model's.
    sorted_names: int | None = None
    # How many classes the dataset names, by its `classes` or by its labels. Bare class numbers say nothing of it.
    class_count: int | None = None
    # For a model with several inputs, the arrays by name. `items` is then the first of them.
    arrays: dict[str, NDArray[Any]] | None = None
    # Whether calibration reads another split, so that none of these samples must be left out for it.
    is_held_out: bool = False
    # What the user should know about how it was read. Each becomes a warning of the cells that are scored on it.
    notes: list[str] = field(default_factory=list)
