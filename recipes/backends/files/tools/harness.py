"""The command line of every Python runner: `time MODEL SAMPLES` and `infer MODEL SAMPLES OUT`."""

from __future__ import annotations

import argparse
import gc
import time
from collections.abc import Callable

from interchange import Array, Input, Network, Samples, write_outputs


def main(load: Callable[..., Network], prepare: Callable[[Input, Array], Array] = Input.normalised) -> None:
    """`load(arguments, *inputs)` opens the model, and `prepare` turns one input's samples into what it takes."""
    parser = argparse.ArgumentParser()
    parser.add_argument("action", choices=["time", "infer"])
    parser.add_argument("model")
    parser.add_argument("samples")
    parser.add_argument("out", nargs="?")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--runs", type=int, default=10, help="at least this many")
    parser.add_argument("--seconds", type=float, default=0.25, help="then more for this long, up to 20 times as many")
    arguments = parser.parse_args()
    samples = Samples(arguments.samples)
    network = load(arguments, *samples.inputs)

    def prepared(run: int) -> list[Array]:
        return list(map(prepare, samples.inputs, samples.of_run(run)))

    if arguments.action == "infer":
        write_outputs(arguments.out, (network(*prepared(run)) for run in range(len(samples))))
        return
    times: list[tuple[int, int]] = []
    gc.disable()
    end = time.perf_counter() + arguments.seconds
    while len(times) < arguments.runs or (len(times) < 20 * arguments.runs and time.perf_counter() < end):
        start = time.perf_counter_ns()
        tensors = prepared(0)
        middle = time.perf_counter_ns()
        network(*tensors)
        times.append((middle - start, time.perf_counter_ns() - middle))
    for before, inference in times:
        print(f"run: preprocess {before / 1e6:.6f} ms, inference {inference / 1e6:.6f} ms")
