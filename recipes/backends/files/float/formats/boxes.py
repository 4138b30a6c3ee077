"""Puts the boxes that were read from each image's own file into COCO's form, which scoring takes."""

from dataclasses import dataclass
from typing import Any

from .data_yaml import MAX_CLASSES
from .dataset import BadData


@dataclass
class Box:
    # The place of its image among the samples.
    image: int
    category: int
    # Left, top, width and height.
    bbox: list[float]
    # Finding it counts for nothing, and so does missing it.
    is_ignored: bool = False


def as_coco(boxes: list[Box], image_count: int, class_count: int | None) -> dict[str, Any]:
    """Without a count of the classes, the model may have more than the highest that has a box."""
    if not boxes:
        raise BadData("its label files have no box")
    highest = max(box.category for box in boxes)
    if highest >= MAX_CLASSES:
        raise BadData(f"its labels have the class {highest}; list the model's `classes`")
    return {
        "images": [{"id": index} for index in range(image_count)],
        "categories": [{"id": number} for number in range(class_count or highest + 1)],
        "open_categories": class_count is None,
        "annotations": [
            {"image_id": box.image, "category_id": box.category, "bbox": box.bbox, "iscrowd": int(box.is_ignored)}
            for box in boxes
        ],
    }
