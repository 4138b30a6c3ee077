"""Writes coco.json.gz: seeded random detections, and the mAP that pycocotools gives them."""

import copy
import gzip
import importlib
import json
import random
from pathlib import Path
from typing import Any

# Loaded by name, since nothing else in the repository needs pycocotools or its type stubs.
coco = importlib.import_module("pycocotools.coco")
cocoeval = importlib.import_module("pycocotools.cocoeval")


def case(seed: int) -> list[Any]:
    """Whole pixels and two-digit scores make ties, and overlaps that fall exactly on a threshold."""
    source = random.Random(seed)

    def box(largest: int) -> list[int]:
        return [source.randrange(30), source.randrange(30), source.randrange(2, largest), source.randrange(2, largest)]

    ids = source.sample(range(1, 500), source.choice([3, 12, 30]))
    annotations: list[dict[str, Any]] = []
    detections: list[dict[str, Any]] = []
    for image in ids:
        found = [(source.choice([1, 4, 9, 12]), box(20)) for _ in range(source.choice([0, 1, 4]))]
        for _ in range(source.choice([0, 2, 8])):
            crowd, category = source.random() < 0.15, source.choice([1, 4, 9, 20])
            bbox = box(40 if crowd else 20)
            place = {"image_id": image, "category_id": category, "bbox": bbox, "area": bbox[2] * bbox[3]}
            annotations.append({"id": len(annotations) + 1, "iscrowd": int(crowd), **place})
            for _ in range(source.randrange(3) * (category != 20)):
                found.append((category, [max(0, edge + source.choice([-1, 0, 0, 0, 1])) for edge in bbox]))
        if image == ids[0] and seed % 3 == 0:
            found += [(1, box(20)) for _ in range(130)]
        source.shuffle(found)
        detections += [
            {"image_id": image, "category_id": category, "bbox": bbox, "score": source.randrange(1, 100) / 100}
            for category, bbox in found
        ]
    images = [{"id": image, "width": 80, "height": 80, "scale": [1, 1], "offset": [0, 0]} for image in ids]
    categories = [{"id": category} for category in (9, 1, 4, 12, 20)]
    truth = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    known = coco.COCO()
    known.dataset = copy.deepcopy(truth)
    known.createIndex()
    evaluation = cocoeval.COCOeval(known, known.loadRes(copy.deepcopy(detections)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return [truth, detections, list(evaluation.stats[:2])]


content = json.dumps([case(seed) for seed in range(24)]).encode()
Path(__file__).with_suffix(".json.gz").write_bytes(gzip.compress(content, mtime=0))
