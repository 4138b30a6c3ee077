"""Finds the range of every activation with ONNX Runtime's calibrators.

`quantize_static` would run them with as many bins as levels, so that Entropy could only choose the whole range, and
with every activation of every sample in memory at once.
"""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from interchange import Array, Samples
from onnxruntime.quantization import CalibrationMethod, create_calibrator
from onnxruntime.quantization.calibrate import HistogramCollector

METHODS = ["MinMax", "Entropy", "Percentile"]
# Entropy can cut a range down to this share of bins over levels. Its search takes long with more bins.
ENTROPY_HISTOGRAM = {"num_bins": 1024, "num_quantized_bins": 256}
# An attention mask adds -10,000 or less to scores that are far smaller, and one scale cannot hold both.
MASK_LOWEST, MASK_HIGHEST = -9000, 1000


class Reader:
    """The calibrators' source of samples."""

    def __init__(self, feeds: Iterable[dict[str, Array]]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> dict[str, Array] | None:
        return next(self.feeds, None)


def ranges(model: Path, samples: Samples, method: str, operators: list[str]) -> tuple[Any, set[str]]:
    """The ranges around these operators as the quantiser takes them, and the tensors that no range suits."""
    if method not in METHODS:
        sys.exit(f"error: the option `method` is one of {', '.join(METHODS)}, not `{method}`")
    whole = whole_ranges(model, samples, operators)
    masks = {name for name, one in whole.items() if is_masked(*one.range_value)}
    if method == "MinMax":
        return whole, masks
    calibrator = calibrator_for(model, method, operators)
    calibrator.tensors_to_calibrate -= masks
    calibrator.collector = HistogramCollector(
        calibrator.method,
        calibrator.symmetric,
        calibrator.num_bins,
        calibrator.num_quantized_bins,
        calibrator.percentile,
        calibrator.scenario,
    )
    # A histogram keeps the width of its first bins, so it is started on the whole range.
    extremes = {name: np.append(np.float32(0), whole[name].range_value) for name in calibrator.tensors_to_calibrate}
    calibrator.collector.collect({name: [values] for name, values in extremes.items()})
    for feed in samples.feeds():
        calibrator.collect_data(Reader([feed]))
    return calibrator.compute_data(), masks


def whole_ranges(model: Path, samples: Samples, operators: list[str]) -> Any:
    calibrator = calibrator_for(model, "MinMax", operators)
    calibrator.collect_data(Reader(samples.feeds()))
    return calibrator.compute_data()


def is_masked(lowest: Array, highest: Array) -> bool:
    return bool(not np.isfinite([lowest, highest]).all() or (lowest < MASK_LOWEST and highest < MASK_HIGHEST))


def calibrator_for(model: Path, method: str, operators: list[str]) -> Any:
    Path(method).mkdir()
    return create_calibrator(
        model,
        operators,
        augmented_model_path=f"{method}/model.onnx",
        calibrate_method=CalibrationMethod[method],
        use_external_data_format=True,
        extra_options=ENTROPY_HISTOGRAM if method == "Entropy" else {},
    )
