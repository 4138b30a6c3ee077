"""Static int8 quantisation of an OpenVINO model by NNCF."""

import importlib
from typing import Any

import graph
from interchange import Samples
from runtime import port_of

# After `runtime`, which keeps NNCF's telemetry from loading.
nncf = importlib.import_module("nncf")
ranges = importlib.import_module("nncf.quantization.range_estimator")
# Without VNNI, x86 adds pairs of products in 16 bits. By default NNCF guards only the first layer against that.
OVERFLOW_FIX = {"7": nncf.OverflowFix.ENABLE, "8": nncf.OverflowFix.DISABLE}
# NNCF's own default is the mean of each sample's extremes, which clips whatever only a few samples reach.
METHODS = {
    "MinMax": ranges.RangeEstimatorParametersSet.MINMAX,
    "Percentile": ranges.RangeEstimatorParametersSet.MEAN_QUANTILE,
    "Histogram": ranges.RangeEstimatorParametersSet.HISTOGRAM,
}


def quantised(model: Any, samples: Samples, weight_bits: str, method: str, raised: list[Any]) -> Any:
    """`raised` are the operators that stay in float."""
    if weight_bits not in OVERFLOW_FIX:
        raise SystemExit(f"error: the option `weight_bits` is 7 or 8, not `{weight_bits}`")
    if method not in METHODS:
        raise SystemExit(f"error: the option `method` is one of {', '.join(METHODS)}, not `{method}`")
    names = [one.name for one in samples.inputs if port_of(model, one.name)]
    feeds = [{name: feed[name] for name in names} for feed in samples.feeds()]
    tail = [node.get_friendly_name() for node in graph.tail_to_keep_in_float(model)]
    if tail:
        print(f"left in float: the {len(tail)} operators after the last weights, which join an output's parts")
    advanced = nncf.AdvancedQuantizationParameters(
        overflow_fix=OVERFLOW_FIX[weight_bits],
        activations_range_estimator_params=METHODS[method],
    )
    return nncf.quantize(
        model,
        nncf.Dataset(feeds),
        subset_size=len(feeds),
        model_type=nncf.ModelType.TRANSFORMER if graph.is_transformer(model) else None,
        # NNCF removes some operators before it looks for these names.
        ignored_scope=nncf.IgnoredScope(names=[*tail, *(one.get_friendly_name() for one in raised)], validate=False),
        advanced_parameters=advanced,
    )
