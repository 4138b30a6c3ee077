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
from onnxruntime.quantization.calibrate import HistogramCollector, entropy, smooth_distribution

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


class Collector(HistogramCollector):  # type: ignore[misc]
    """Finds the same thresholds as ONNX Runtime's, whose loops over bins take most of a minute for a small transformer."""

    def get_entropy_threshold(self, histogram: tuple[Any, ...], num_quantized_bins: int) -> tuple[Any, Any]:
        counts, edges, lowest, highest = histogram[:4]
        middle = counts.size // 2
        halves = range(num_quantized_bins // 2, middle + 1)
        cuts = [(middle - half, min(middle + half + 1, counts.size)) for half in halves]
        losses = np.array([divergence(counts, *cut, num_quantized_bins) for cut in cuts], edges.dtype)
        start, end = cuts[losses.argmin()]
        return max(edges[start], lowest), min(edges[end], highest)


def divergence(counts: Array, start: int, end: int, levels: int) -> float:
    """What a histogram loses if it is cut to these bins, and they are merged into so many levels."""
    kept = counts[start:end]
    clipped = kept.copy()
    clipped[0] += counts[:start].sum()
    clipped[-1] += counts[end:].sum()
    width = kept.size // levels
    whole = width * levels
    totals = kept[:whole].reshape(levels, width).sum(axis=1)
    totals[-1] += kept[whole:].sum()
    used = np.count_nonzero(clipped[:whole].reshape(levels, width), axis=1)
    merged = np.zeros(kept.size, np.int64)
    merged[:whole] = np.where(used, totals // np.maximum(used, 1), 0).repeat(width)
    before, after = smooth_distribution(clipped), smooth_distribution(merged)
    return np.inf if before is None or after is None else float(entropy(before, after))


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
    calibrator.collector = Collector(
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
