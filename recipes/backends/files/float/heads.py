"""Works out a detector's head from the float model's outputs.

- `yolov8`, also YOLO11: for each anchor a box's centre and size, then a score for each class. Vendors cut the decoding
  off, since it quantises badly. Such a split head has, for each stride, maps of 64 distance bins and of class scores.
- `yolov5`: the same with an objectness before the classes, and three anchors for each cell of the grids.
- `end-to-end`, as YOLOv10 and YOLO26: a row for each of the best boxes, with two corners, a score and a class.

Channels may come first or last, and boxes and scores may share an output or have one each.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from interchange import Array, Input
from kinds import OWN_SCORE, Apart, Output, Unreadable, are_class_numbers, are_probabilities

DISTANCE_BINS = 64
# Those of the usual models, of the ones with a level more at either end, and of the tiny ones.
STRIDES = [(8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32)]
# A normalised box can be a few times as large as the image, and boxes in pixels reach far past this.
MAX_NORMALISED = 8


@dataclass
class Categories:
    """Those of the samples' boxes. Numbered labels without a list leave it open whether the model has more."""

    count: int
    are_open: bool


@dataclass
class Channels:
    """An output's channels, from `first` on. It has `count` for each anchor, in its last dimension or its first."""

    output: int
    count: int
    last: bool
    first: int = 0

    def of(self, outputs: list[Output]) -> Array:
        """As samples, anchors and channels."""
        output = outputs[self.output]
        anchors = output.width // self.count
        if self.last:
            return output.values.reshape(len(output.values), anchors, self.count)[..., self.first :]
        return output.values.reshape(len(output.values), self.count, anchors).swapaxes(1, 2)[..., self.first :]


@dataclass
class Grid:
    width: int
    stride: float


@dataclass
class Level:
    boxes: Channels
    # With `yolov5` the objectness comes first, and with `end-to-end` there are only a score and a class.
    scores: Channels
    # `None` if the boxes are decoded already.
    grid: Grid | None


@dataclass
class Head:
    kind: str
    levels: list[Level]
    # Whether the scores still need their sigmoid.
    logits: bool = False
    # Whether decoded boxes are two corners, rather than a centre and a size.
    corners: bool = False
    # From decoded boxes to the input's pixels, along x and y.
    scale: tuple[int, int] = (1, 1)

    @property
    def classes(self) -> int:
        scores = self.levels[0].scores
        return scores.count - scores.first - (self.kind == "yolov5")


def level_of(parts: list[Channels], grid: Grid | None, outputs: list[Output]) -> Level | None:
    """The outputs of one stride, as boxes and scores."""
    size = DISTANCE_BINS if grid else 4
    # Rockchip's export adds the sum of the scores, as a shortcut.
    if len(parts) == 3 and grid and (sums := [part for part in parts if part.count == 1]):
        parts = [part for part in parts if part is not sums[-1]]
    if len(parts) == 1 and parts[0].count > size:
        return Level(parts[0], replace(parts[0], first=size), grid)
    if len(parts) != 2:
        return None
    # With as many classes as a box has values, only the values tell the two apart.
    boxes, scores = sorted(parts, key=lambda part: (part.count != size, are_probabilities(part.of(outputs))))
    return Level(boxes, scores, grid) if boxes.count == size else None


def levels_of(outputs: list[Output], members: list[int], image: Input, last: bool) -> list[Level] | None:
    """The levels that these outputs make if their channels come first, or `last`."""
    maps: dict[tuple[int, ...], list[Channels]] = {}
    for index in members:
        shape = list(outputs[index].values.shape[1:])
        # Some runtimes give every output four dimensions.
        if len(members) == 1 and len(shape) == 3 and 1 in shape:
            shape.remove(1)
        if len(shape) not in (2, 3) or 0 in shape:
            return None
        count = shape.pop(-1 if last else 0)
        maps.setdefault(tuple(shape), []).append(Channels(index, count, last))
    height, width = image.size
    levels = []
    for cells, parts in maps.items():
        if len(cells) == 2 and cells[0] * width != cells[1] * height:
            return None
        level = level_of(parts, Grid(cells[1], width / cells[1]) if len(cells) == 2 else None, outputs)
        if level is None:
            return None
        levels.append(level)
    is_alike = len({(level.scores.count - level.scores.first, level.grid is None) for level in levels}) == 1
    return levels if is_alike else None


def anchors_per_cell(anchors: int, image: Input) -> float | None:
    height, width = image.size
    for strides in STRIDES:
        cells = sum(math.ceil(height / stride) * math.ceil(width / stride) for stride in strides)
        if anchors in (cells, 3 * cells):
            return anchors / cells
    return None


def lists_best_boxes(boxes: Array, scores: Array, is_stated: bool) -> bool:
    """Whether rows of six are two corners, a score and a class. A YOLOv8 head of two classes has as many."""
    if scores.shape[2] != 2 or not are_class_numbers(scores[..., 1]) or not are_probabilities(scores[..., 0]):
        return False
    has_corners = (boxes[..., 2:] >= boxes[..., :2])[scores[..., 0] > 0.1].all()
    is_ranked = (np.diff(scores[..., 0]) <= 0).all()
    return bool(has_corners and (is_stated or is_ranked or scores[..., 1].max() > 1))


def readings(levels: list[Level], outputs: list[Output], image: Input, stated: str | None) -> list[Head]:
    """The heads that the values of these levels allow."""
    # Quantised probabilities can lie a little outside 0 to 1; the logits of the background lie far below.
    every_score = [level.scores.of(outputs) for level in levels]
    logits = any(scores.min() < -0.5 or scores.max() > 1.5 for scores in every_score)
    if levels[0].grid:
        return [Head("yolov8", levels, logits)]
    boxes = levels[0].boxes.of(outputs)[..., :4]
    scale = (1, 1)
    if boxes.max() <= MAX_NORMALISED:
        scale = (image.size[1], image.size[0])
    if stated in (None, "end-to-end") and lists_best_boxes(boxes, every_score[0], stated is not None):
        return [Head("end-to-end", levels, corners=True, scale=scale)]
    # Neither a size nor a far corner is much below zero. Every class's logit is somewhere, unlike a key point.
    if boxes[..., 2:].min() < -0.05 * boxes.max() or (logits and (every_score[0].min((0, 1)) >= 0).any()):
        return []
    # A centre in the image's far half is mostly larger than its box's size.
    corners = bool((boxes[..., 2:] > boxes[..., :2]).mean() > 0.99)
    heads = [Head(kind, levels, logits, corners, scale) for kind in ("yolov8", "yolov5")]
    return [head for head in heads if head.classes > 0]


def is_usual(head: Head, outputs: list[Output], image: Input) -> bool | None:
    """Whether it has as many anchors as such a head has at this input size; `None` if the count says nothing."""
    if head.kind == "end-to-end" or head.levels[0].grid:
        return None
    per_cell = anchors_per_cell(head.levels[0].boxes.of(outputs).shape[1], image)
    return None if per_cell is None else per_cell == (3 if head.kind == "yolov5" else 1)


def is_certain(head: Head, outputs: list[Output], image: Input) -> bool:
    """Whether nothing but such a head looks like this, where neither labels nor the recipe say that there is one."""
    level = head.levels[0]
    if head.kind == "end-to-end":
        return level.boxes.last and level.boxes.output == level.scores.output and level.boxes.of(outputs).shape[1] > 6
    if level.grid:
        return len(head.levels) > 1 and all(one.boxes.output != one.scores.output for one in head.levels)
    # YOLOX and YOLOv6 have YOLOv8's anchors with an objectness, and their channels last.
    has_usual_layout = level.boxes.last == (head.kind == "yolov5")
    return has_usual_layout and bool(is_usual(head, outputs, image)) and are_probabilities(level.scores.of(outputs))


def has_classes(head: Head, outputs: list[Output], categories: Categories | None) -> bool:
    if categories is None:
        return True
    if head.kind == "end-to-end":
        return categories.are_open or bool(head.levels[0].scores.of(outputs)[..., 1].max() < categories.count)
    return head.classes == categories.count or (categories.are_open and head.classes > categories.count)


def candidates(outputs: list[Output], image: Input, stated: str | None) -> list[Head]:
    """The heads that all open outputs make together, or else those that one makes alone."""
    named = [index for index, one in enumerate(outputs) if one.stated.get("kind") == "boxes"]
    unstated = [index for index, one in enumerate(outputs) if not one.stated.get("kind")]
    for groups in [[sorted(named + unstated)], [named] if named else [[index] for index in unstated]]:
        layouts = [levels_of(outputs, group, image, last) for group in groups for last in (False, True)]
        heads = [head for levels in layouts if levels for head in readings(levels, outputs, image, stated)]
        if heads := [head for head in heads if stated in (None, head.kind)]:
            return heads
    return []


def in_words(head: Head, outputs: list[Output]) -> str:
    if head.kind == "end-to-end":
        return f"an end-to-end head with classes up to {head.levels[0].scores.of(outputs)[..., 1].max():g}"
    name = "YOLOv5 head, with objectness," if head.kind == "yolov5" else "YOLOv8 head"
    return f"a {name} of {head.classes} classes"


def refusal(heads: list[Head], outputs: list[Output], image: Input, categories: Categories | None) -> Unreadable:
    shapes = ", ".join(f"`{one.name}` {list(one.values.shape[1:])}" for one in outputs)
    start = f"the labels of {categories.count} categories cannot be used" if categories else "the boxes cannot be read"
    if not heads:
        message = f"{start}: the outputs ({shapes}) are no YOLOv5, YOLOv8, YOLO11 or end-to-end head"
        return Unreadable(message, OWN_SCORE if categories else "state them as `values`")
    message = f"{start}: the outputs ({shapes}) read as {' or '.join(in_words(head, outputs) for head in heads)}"
    fitting = [head for head in heads if has_classes(head, outputs, categories)]
    if not fitting:
        return Unreadable(message, "list the model's classes, in its order, in the dataset's `classes`")
    line = outputs[fitting[0].levels[0].boxes.output].line(f"{{kind: boxes, head: {fitting[0].kind}}}")
    if is_usual(fitting[0], outputs, image) is False:
        message += ", and the one that fits the labels has another number of anchors"
        return Unreadable(message, f"check the dataset's categories; if they are right, add {line} to the model")
    return Unreadable(message, f"add the right head to the model, like {line}")


def mark(head: Head, outputs: list[Output]) -> None:
    """Gives the head's outputs their kind, and sets their scores apart from their boxes."""
    for level in head.levels:
        outputs[level.boxes.output].kind = "boxes"
        scores = level.scores
        output = outputs[scores.output]
        output.kind = "boxes"
        channels = [channel >= scores.first for channel in range(scores.count)]
        output.apart = Apart(channels, 1 if scores.last else output.width // scores.count, not head.logits)
    for output in outputs:
        if output.stated.get("kind") == "boxes":
            output.kind = "boxes"


def find(outputs: list[Output], image: Input | None, categories: Categories | None) -> Head | None:
    """The head, which there must be if the recipe states boxes or the samples have them."""
    named = [one.stated for one in outputs if one.stated.get("kind") == "boxes"]
    is_needed = bool(named) or categories is not None
    if image is None:
        if is_needed:
            raise Unreadable("the boxes cannot be read: the model takes no image", "state its outputs as `values`")
        return None
    if categories is None and any(one.width == 0 and one.stated.get("kind") == "boxes" for one in outputs):
        # With NMS in the graph and nothing found, there is nothing to read.
        return None
    stated = next((one["head"] for one in named if one.get("head")), None)
    possible = candidates(outputs, image, stated)
    # Thousands of classes for a few anchors are the same table, read the wrong way round.
    upright = [head for head in possible if head.levels[0].scores.count <= head.levels[0].boxes.of(outputs).shape[1]]
    heads = [head for head in possible if has_classes(head, outputs, categories)]
    if not stated:
        heads = [head for head in heads if is_usual(head, outputs, image) is not False]
    if not is_needed:
        heads = [head for head in heads if is_certain(head, outputs, image)]
    elif categories and categories.are_open and not stated:
        # The channels beyond the labels' classes may as well be an objectness, key points or a mask's weights.
        heads = [head for head in heads if head.classes == categories.count or is_certain(head, outputs, image)]
    if len(heads) > 1:
        heads = [head for head in heads if head in upright]
    if len(heads) != 1:
        if is_needed:
            raise refusal(upright or possible, outputs, image, categories)
        return None
    head = heads[0]
    for one in named:
        if one.get("normalised") is not None:
            head.scale = (image.size[1], image.size[0]) if one["normalised"] else (1, 1)
    mark(head, outputs)
    return head
