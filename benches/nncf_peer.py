"""NNCF's side of `tune.py`. It runs in the toolchain `nncf`, with the scripts of the backend `openvino`.

    nncf_peer.py search MODEL CALIBRATION SAMPLES COSINE OUT
    nncf_peer.py judge MODEL SAMPLES SEEN PLAIN RESULT...

`search` starts from the model that boardrig starts from, with the same ranges and weight bits, and ranks layers on as
many samples as boardrig searches on. `judge` measures every result by one rule, on the samples after the first SEEN.
"""

import gc
import importlib
import json
import sys
from collections.abc import Iterable
from operator import itemgetter
from pathlib import Path
from typing import Any

import graph
import numpy as np
from interchange import Array, Samples
from runtime import compiled_for_cpu, openvino

Feed = dict[str, Array]


def read(path: str, samples: Samples) -> Any:
    model = openvino.Core().read_model(path)
    model.reshape({one.name: one.shape for one in samples.inputs})
    return model


def with_float_outputs(model: Any, feeds: Iterable[Feed]) -> list[tuple[Feed, Array]]:
    compiled = compiled_for_cpu(model, threads=0)
    return [(feed, compiled(feed)[0].ravel()) for feed in feeds]


def mean_cosine(compiled: Any, items: Iterable[tuple[Feed, Array]]) -> tuple[float, list[float]]:
    """With each sample's own, which spares NNCF a pass over them."""
    cosines = []
    for feed, wanted in items:
        found = compiled(feed)[0].ravel()
        cosines.append(float(found @ wanted / np.linalg.norm(found) / np.linalg.norm(wanted)))
    return float(np.mean(cosines)), cosines


def search(source: str, calibration: str, validation: str, cosine: str, out: str) -> None:
    nncf = importlib.import_module("nncf")
    ranges = importlib.import_module("nncf.quantization.range_estimator")
    samples = Samples(validation)
    model = read(source, samples)
    feeds = list(Samples(calibration).feeds())
    result = nncf.quantize_with_accuracy_control(
        model,
        nncf.Dataset(feeds),
        nncf.Dataset(with_float_outputs(model, samples.feeds()), itemgetter(0)),
        mean_cosine,
        max_drop=1 - float(cosine),
        subset_size=len(feeds),
        model_type=nncf.ModelType.TRANSFORMER if graph.is_transformer(model) else None,
        advanced_quantization_parameters=nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.ENABLE,
            activations_range_estimator_params=ranges.RangeEstimatorParametersSet.MINMAX,
        ),
        advanced_accuracy_restorer_parameters=nncf.AdvancedAccuracyRestorerParameters(
            ranking_subset_size=len(samples) // 2
        ),
    )
    openvino.save_model(result, f"{out}/model.xml", compress_to_fp16=False)


def layers_in_int8(model: Any) -> set[str]:
    """Without the operators that only round values or move them."""
    listing = importlib.import_module("listing")
    in_int8 = listing.parts_in_int8(model)
    parts = (one for one in model.get_ops() if one.get_instance_id() in in_int8)
    return {one.get_friendly_name() for one in parts if one.get_type_name() not in {"FakeQuantize", *listing.MOVING}}


def judge(source: str, folder: str, seen: str, *converted: str) -> None:
    """Prints, for the plain conversion and then for each result, its raised layers and its cosine, or null if it is not there."""
    samples = Samples(folder)
    items = with_float_outputs(read(source, samples), list(samples.feeds())[int(seen) :])
    if not items:
        sys.exit(f"error: all {len(samples)} samples were seen by the searches")
    plain = layers_in_int8(openvino.Core().read_model(f"{converted[0]}/model.xml"))
    results: list[dict[str, Any] | None] = []
    for path in (Path(one, "model.xml") for one in converted):
        if not path.exists():
            results.append(None)
            continue
        model = openvino.Core().read_model(path)
        cosine, _ = mean_cosine(compiled_for_cpu(model, threads=1), items)
        results.append({"raised": sorted(plain - layers_in_int8(model)), "cosine": cosine})
    print(json.dumps(results))


if __name__ == "__main__":
    # As boardrig's conversion does.
    gc.set_threshold(100_000)
    (search if sys.argv[1] == "search" else judge)(*sys.argv[2:])
    gc.freeze()
