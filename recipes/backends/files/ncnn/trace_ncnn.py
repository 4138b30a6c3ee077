"""trace_ncnn.py CONVERTED SAMPLES OUT THREADS: writes each layer's times to `trace.json`, by ncnn's name for it.

ncnn's own timing of layers is a build option that its wheels lack. But an extractor computes only what a blob still
needs, so asking for one blob after the other runs one layer at a time.
"""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

import harness
import ncnn
from interchange import Samples
from run_ncnn import Model, failure

WARMUP = 3
# The blob stays packed, as the next layer wants it.
AS_IT_IS = 1


def main() -> None:
    converted, samples, out, threads = sys.argv[1:]
    model = Model(converted, harness.count_of("threads", threads))
    feed = next(Samples(samples).feeds())
    inputs = {described["blob"]: model.as_mat(name, feed[name]) for name, described in model.inputs.items()}
    layers = [(layer.name, layer.tops[0]) for layer in model.net.layers() if layer.type != "Input"]
    times: dict[str, list[float]] = {name: [] for name, _ in layers}
    # A blob from the network's own pool would be copied on its way out.
    pool = ncnn.PoolAllocator()
    result = ncnn.Mat()

    def run() -> list[ncnn.Mat]:
        extractor = model.net.create_extractor()
        extractor.set_blob_allocator(pool)
        for blob, mat in inputs.items():
            extractor.input(blob, mat)
        for name, blob in layers:
            start = time.perf_counter_ns()
            status = extractor.extract(blob, result, AS_IT_IS)
            times[name].append((time.perf_counter_ns() - start) / 1e6)
            if status != 0:
                raise failure(status, name)
            # A layer that works in place would copy a blob that is still held.
            result.release()
        return []

    harness.time_runs(run, [], [(WARMUP, 0.0)])
    harness.time_runs(run, [], harness.ENOUGH)
    Path(out, "trace.json").write_text(json.dumps({name: own[WARMUP:] for name, own in times.items()}))


if __name__ == "__main__":
    with harness.explained("the model's layers were not timed"):
        main()
