"""Reads each dataset format into a list of samples with their labels. Images are opened only when used."""

from collections.abc import Collection
from pathlib import Path

from . import arrays, classes, coco, lists, recognise, voc, yolo
from .dataset import BadData, Dataset, Request
from .files import Folder

__all__ = ["BadData", "Dataset", "read"]


def read(kind: str, folder: Path, input_names: Collection[str], for_calibration: bool) -> Dataset:
    """`folder` has the dataset's `samples`, `labels` and `classes`, each in a folder of that name."""
    samples = Folder(folder / "samples")
    labels = Folder(folder / "labels") if (folder / "labels").exists() else None
    names = classes.listed(Folder(folder / "classes").only_file()) if (folder / "classes").exists() else None
    request = Request(samples, labels, names, for_calibration)
    if kind in ("idx", "npy", "npz"):
        return arrays.read(request, kind, input_names)
    if kind == "coco" and labels:
        return coco.read(samples.root, labels.only_file(), names)
    if kind == "csv" and labels:
        return lists.read(samples.root, labels.only_file(), names)
    readers = {"images": recognise.read, "yolo": yolo.read, "voc": voc.read}
    if kind not in readers:
        raise BadData(f"`format: {kind}` cannot feed this model; save its tensors with `format: npz`")
    if not samples.images:
        raise BadData("the dataset's folder has no images")
    return readers[kind](request)
