"""trace_openvino.py CONVERTED SAMPLES OUT THREADS: writes OpenVINO's own time for each kernel to `trace.json`.

Its counters give only the mean of all runs since the model was compiled, in whole microseconds. So each round compiles
anew, and takes the warm-up out of that mean.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import compiled
import harness
from interchange import Array, Samples
from runtime import compiled_for_cpu, port_of

ROUNDS = 5
WARMUP = 3


def mean_milliseconds(request: Any) -> dict[str, float]:
    return {one.node_name: one.real_time.total_seconds() * 1000 for one in request.profiling_info}


def one_round(model: Any, feed: dict[str, Array]) -> dict[str, float]:
    request = model.create_infer_request()
    for name, tensor in feed.items():
        if (port := port_of(model, name)) is not None:
            request.get_tensor(port).data[...] = tensor
    harness.time_runs(request.infer, [], [(WARMUP, 0.0)])
    cold = mean_milliseconds(request)
    runs = len(harness.time_runs(request.infer, [], harness.ENOUGH))
    means = mean_milliseconds(request).items()
    return {name: max(0, (mean * (WARMUP + runs) - cold[name] * WARMUP) / runs) for name, mean in means}


def main() -> None:
    converted, samples, out, threads = sys.argv[1:]
    feed = next(Samples(samples).feeds())
    rounds = []
    for _ in range(ROUNDS):
        model = compiled_for_cpu(f"{converted}/model.xml", harness.count_of("threads", threads), is_counted=True)
        times = one_round(model, feed)
        kernels = compiled.kernels(model)
        # Kernels that the compiler adds have new names each time.
        rounds.append([times[kernel["name"]] for kernel in kernels])
    for index, kernel in enumerate(kernels):
        kernel["ms"] = [times_in_order[index] for times_in_order in rounds]
    Path(out, "trace.json").write_text(json.dumps(kernels))


if __name__ == "__main__":
    with harness.explained("the model's layers were not timed"):
        main()
