"""The command line of every Python runner: `time MODEL SAMPLES` and `infer MODEL SAMPLES OUT`."""

from __future__ import annotations

import argparse
import gc
import time
from collections.abc import Callable

from interchange import Array, Input, Network, Samples, write_outputs


def main(
    load: Callable[[argparse.Namespace, Input], Network],
    prepare: Callable[[Input, Array], Array] = Input.normalised,
) -> None:
    """`load` opens the model, and `prepare` turns a sample into what it takes."""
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
    network = load(arguments, samples.input)
    if arguments.action == "infer":
        write_outputs(arguments.out, (network(prepare(samples.input, sample)) for sample in samples))
        return
    sample = samples[0]
    times: list[tuple[int, int]] = []
    gc.disable()
    end = time.perf_counter() + arguments.seconds
    while len(times) < arguments.runs or (len(times) < 20 * arguments.runs and time.perf_counter() < end):
        start = time.perf_counter_ns()
        prepared = prepare(samples.input, sample)
        middle = time.perf_counter_ns()
        network(prepared)
        times.append((middle - start, time.perf_counter_ns() - middle))
    for before, inference in times:
        print(f"run: preprocess {before / 1e6:.6f} ms, inference {inference / 1e6:.6f} ms")
