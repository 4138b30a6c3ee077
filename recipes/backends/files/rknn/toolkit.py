"""Builds a model with rknn-toolkit2, through hybrid quantisation if nodes are raised to fp16."""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from graph import Graph
from interchange import Array, Input, Samples
from layers import Network
from rknn.api import RKNN
from table import Row, tables

LOG = Path("build.log")
# What the first step of hybrid quantisation leaves for the second, which takes them in this order.
HYBRID_FILES = (".model", ".data", ".quantization.cfg")
NOTHING_RAISED = "custom_quantize_layers: {}"


def must(what: str, status: int) -> None:
    """The toolkit reports failure only by its return values."""
    if status != 0:
        raise SystemExit(f"error: rknn's {what} returned {status}")


def as_input(stated: Input, sample: Array) -> Array:
    """The normalisation of an image is compiled into the model."""
    return sample if stated.is_image else stated.normalised(sample)


def calibration_list(folder: str) -> str:
    samples = Samples(folder)
    for index, sample in enumerate(samples):
        np.save(f"sample{index}.npy", as_input(samples.input, sample))
    Path("calibration.txt").write_text("".join(f"sample{index}.npy\n" for index in range(len(samples))))
    return "calibration.txt"


def redirect(targets: dict[int, int]) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    ctypes.CDLL(None).fflush(None)
    for stream, target in targets.items():
        os.dup2(target, stream)


@contextmanager
def logged(is_shown: bool) -> Iterator[None]:
    """Copies into `LOG` what the compiler's library prints. `tee` passes it on even if that library aborts."""
    # What went around `tee` would overtake it, and land inside a row of the table.
    usual = {stream: os.dup(stream) for stream in ((1, 2) if is_shown else (1,))}
    with subprocess.Popen(["tee", LOG], stdin=subprocess.PIPE, stdout=None if is_shown else subprocess.DEVNULL) as tee:
        assert tee.stdin is not None
        redirect(dict.fromkeys(usual, tee.stdin.fileno()))
        try:
            yield
        finally:
            redirect(usual)
    for descriptor in usual.values():
        os.close(descriptor)


def logged_rows() -> list[Row]:
    return next(iter(tables(LOG.read_text(errors="replace"))), [])


def graph_of(rknn: Any, network: Network, rows: list[Row]) -> Graph:
    return Graph(network, rknn.rknn_base.ir.graph, rows)


def loaded(model: str, stated: Input, target: str, method: str, is_verbose: bool) -> Any:
    if stated.is_image and stated.layout != "nchw":
        raise SystemExit("error: rknn-toolkit2 takes an ONNX model's images with the channels first")
    rknn = RKNN(verbose=is_verbose)
    scaling = {"mean_values": [stated.mean], "std_values": [stated.std]} if stated.is_image else {}
    must("config", rknn.config(target_platform=target, quantized_algorithm=method, **scaling))
    must("load_onnx", rknn.load_onnx(model=model))
    return rknn


def build_plain(rknn: Any, calibration: str | None) -> Any:
    listing = calibration_list(calibration) if calibration else None
    must("build", rknn.build(do_quantization=listing is not None, dataset=listing))
    return rknn


def prepare_hybrid(rknn: Any, calibration: str, network: Network, folder: Path) -> None:
    """Calibrates, and leaves in the folder all that `build_hybrid` needs."""
    must("hybrid_quantization_step1", rknn.hybrid_quantization_step1(calibration_list(calibration)))
    for suffix in HYBRID_FILES:
        (made,) = Path().glob(f"*{suffix}")
        shutil.move(made, folder / f"hybrid{suffix}")
    # Only a build shows what is fused. Its table must stay out of the output, where operators are counted.
    with logged(is_shown=False):
        in_int8 = build_hybrid(folder, is_verbose=True)
    tensors = graph_of(in_int8, network, logged_rows()).float_tensors(network.raised("fp16"))
    settings = folder / f"hybrid{HYBRID_FILES[-1]}"
    raised = json.dumps(dict.fromkeys(tensors, "float16"), ensure_ascii=False)
    settings.write_text(settings.read_text().replace(NOTHING_RAISED, f"custom_quantize_layers: {raised}", 1))


def build_hybrid(folder: Path, is_verbose: bool) -> Any:
    rknn = RKNN(verbose=is_verbose)
    files = [str(folder / f"hybrid{suffix}") for suffix in HYBRID_FILES]
    must("hybrid_quantization_step2", rknn.hybrid_quantization_step2(*files))
    return rknn
