"""What an application does with a model's outputs, so that runners can time it. It needs only NumPy and Python 3.8.

The reference stage has worked out what the outputs are, and says so in `outputs.json`.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from interchange import Array, Samples

TOP_CLASSES = 5
# The thresholds with which Ultralytics predicts.
MIN_SCORE = 0.25
MAX_OVERLAP = 0.7
MAX_BOXES = 300
MAX_CANDIDATES = 30_000
# For the distance to each side of a box.
BINS = 16


def best_classes(index: int, choice: dict[str, Any], outputs: Sequence[Array]) -> Array:
    """Each sample's five best classes, the best first."""
    scores = np.reshape(outputs[index], (-1, choice["classes"]))
    count = min(TOP_CLASSES, choice["classes"])
    best = np.argpartition(scores, -count, axis=1)[:, -count:]
    order = np.argsort(np.take_along_axis(scores, best, axis=1), axis=1)[:, ::-1]
    return np.take_along_axis(best, order, axis=1)


def chosen_classes(index: int, choice: dict[str, Any], outputs: Sequence[Array]) -> Array:
    """The class of each pixel of a mask, or the answer of a yes-or-no classifier."""
    if choice["threshold"] is not None:
        return np.asarray(outputs[index] > choice["threshold"])
    return np.asarray(np.reshape(outputs[index], (-1, choice["classes"], choice["stride"])).argmax(axis=1))


def table(channels: dict[str, Any], outputs: Sequence[Array], sample: int, batch: int) -> Array:
    """One sample's anchors, with a row of channels for each."""
    values = np.ravel(outputs[channels["output"]])
    size = values.size // batch
    values = values[sample * size : (sample + 1) * size]
    count = channels["count"]
    rows = values.reshape(size // count, count) if channels["last"] else values.reshape(count, size // count).T
    return rows[:, channels["first"] :]


def sigmoid(logits: Array) -> Array:
    return np.asarray((1 + np.tanh(logits / 2)) / 2)


def corners(head: dict[str, Any], grid: dict[str, Any] | None, boxes: Array, anchors: Array) -> Array:
    """Left, top, right and bottom of these anchors' boxes, in the input's pixels."""
    if grid:
        bins = boxes[anchors, : 4 * BINS].astype(np.float32).reshape(-1, 4, BINS)
        odds = np.exp(bins - bins.max(axis=2, keepdims=True))
        sides = odds @ np.arange(BINS) / odds.sum(axis=2)
        centres = np.stack([anchors % grid["width"], anchors // grid["width"]], axis=1) + 0.5
        return np.asarray(np.hstack([centres - sides[:, :2], centres + sides[:, 2:]]) * grid["stride"])
    chosen: Array = boxes[anchors, :4] * np.tile(head["scale"], 2)
    if head["corners"]:
        return chosen
    return np.hstack([chosen[:, :2] - chosen[:, 2:] / 2, chosen[:, :2] + chosen[:, 2:] / 2])


def confident(head: dict[str, Any], scores: Array) -> tuple[Array, Array, Array]:
    """The anchors that see an object, with the score and the class of each."""
    if head["kind"] == "end-to-end":
        anchors = np.flatnonzero(scores[:, 0] > MIN_SCORE)
        return anchors, scores[anchors, 0], scores[anchors, 1]
    has_objectness = head["kind"] == "yolov5"
    least = np.log(MIN_SCORE / (1 - MIN_SCORE)) if head["logits"] else MIN_SCORE
    anchors = np.flatnonzero((scores[:, 0] if has_objectness else scores.max(axis=1)) > least)
    rows = sigmoid(scores[anchors]) if head["logits"] else scores[anchors]
    if has_objectness:
        rows = rows[:, 1:] * rows[:, :1]
    best = rows.max(axis=1)
    kept = best > MIN_SCORE
    return anchors[kept], best[kept], rows.argmax(axis=1)[kept]


def suppress(found: Array) -> Array:
    """Drops the boxes that overlap a better one of their class."""
    left = found[np.argsort(-found[:, 4], kind="stable")[:MAX_CANDIDATES]]
    kept: list[Array] = []
    while len(left) and len(kept) < MAX_BOXES:
        best = left[0]
        left = left[1:]
        kept.append(best)
        shared = (np.minimum(left[:, 2:4], best[2:4]) - np.maximum(left[:, :2], best[:2])).clip(0).prod(axis=1)
        union = (left[:, 2:4] - left[:, :2]).prod(axis=1) + (best[2:4] - best[:2]).prod() - shared
        left = left[(shared <= MAX_OVERLAP * union) | (left[:, 5] != best[5])]
    return np.reshape(kept, (-1, 6))


def detections(head: dict[str, Any], batch: int, outputs: Sequence[Array]) -> list[Array]:
    """For each sample a row for each object: left, top, right, bottom, score and class."""
    results = []
    for sample in range(batch):
        parts = []
        for level in head["levels"]:
            anchors, scores, classes = confident(head, table(level["scores"], outputs, sample, batch))
            boxes = corners(head, level["grid"], table(level["boxes"], outputs, sample, batch), anchors)
            parts.append(np.column_stack([boxes, scores, classes]))
        found = np.concatenate(parts)
        results.append(found if head["kind"] == "end-to-end" else suppress(found))
    return results


def for_outputs(path: str | Path, samples: Samples) -> Callable[[Sequence[Array]], object] | None:
    """The work for one run's outputs, which gives a list of results. `None` if they are used as they are."""
    described = json.loads(Path(path).read_bytes())
    steps: list[Callable[[Sequence[Array]], object]] = []
    if described["head"]:
        batch = next(one.shape[0] for one in samples.inputs if one.is_image)
        steps.append(partial(detections, described["head"], batch))
    for index, output in enumerate(described["outputs"]):
        if choice := output["choice"]:
            is_ranked = output["kind"] == "classes" and choice["classes"] > 1
            steps.append(partial(best_classes if is_ranked else chosen_classes, index, choice))
    if not steps:
        return None
    return lambda outputs: [step(outputs) for step in steps]
