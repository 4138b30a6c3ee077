"""The command line of every Python runner: `time MODEL SAMPLES` and `infer MODEL SAMPLES OUT`.

`time` prints what the parser `model-runner` reads. It times the inference alone first, and reads the peak memory. Only
then does it load an image library, for a few whole passes from an encoded frame to a result.
"""

from __future__ import annotations

import argparse
import gc
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import passes
from interchange import Array, Input, Network, Samples, write_outputs

# With `--runs auto`, timing ends at the first of these that is reached: so many runs, and so many seconds.
ENOUGH = [(200, 0.0), (20, 0.25), (10, 1.0), (3, 10.0)]


def main(load: Callable[..., Network], prepare: Callable[[Input, Array], Any] = Input.normalised) -> None:
    """`load(arguments, *inputs)` opens the model, and `prepare` turns one input's samples into what it takes.

    `load` is timed, so import the runtime before. `prepare` counts as preprocessing, and its result is used many times.
    """
    arguments = parse_arguments()
    if arguments.action == "infer":
        infer(arguments, load, prepare)
    else:
        measure(arguments, load, prepare)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("action", choices=["time", "infer"])
    parser.add_argument("model")
    parser.add_argument("samples")
    parser.add_argument("out", nargs="?")
    parser.add_argument("--threads", default="1")
    parser.add_argument("--runs", default="auto", help="how many are timed after the warm-up")
    parser.add_argument("--warmup", type=int, default=3, help="the stage's `warmup`: these runs are printed first")
    parser.add_argument("--outputs", help="outputs.json, which says what postprocessing the outputs need")
    arguments = parser.parse_args()
    arguments.threads = count_of("threads", arguments.threads)
    arguments.runs = None if arguments.runs == "auto" else count_of("runs", arguments.runs)
    return arguments


def count_of(name: str, text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise SystemExit(f"error: `{name}` is a whole number from 1, not `{text}`")
    return int(text)


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Ends with the cause of any exception on one line, which is what a parser shows of a failure."""
    try:
        yield
    except Exception as error:  # noqa: BLE001 (each runtime has its own kinds)
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = " ".join(str(error).split())
        source = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
        raise SystemExit(f"error: {what}: {cause} ({source})") from None


def infer(arguments: argparse.Namespace, load: Callable[..., Network], prepare: Callable[[Input, Array], Any]) -> None:
    samples = Samples(arguments.samples)
    with explained("the model did not load"):
        network = load(arguments, *samples.inputs)
    with explained("the model did not run"):
        runs = (network(*map(prepare, samples.inputs, samples.of_run(run))) for run in range(len(samples)))
        write_outputs(arguments.out, ([np.asarray(output) for output in outputs] for outputs in runs))


def measure(
    arguments: argparse.Namespace, load: Callable[..., Network], prepare: Callable[[Input, Array], Any]
) -> None:
    inputs, sample = first_run(arguments.samples)
    with explained("the model did not load"):
        start = time.perf_counter_ns()
        network = load(arguments, *inputs)
        print(f"load: {(time.perf_counter_ns() - start) / 1e6:.6f} ms")
    print(f"threads: {arguments.threads}")
    print("timed by: Python")
    gc.disable()
    with explained("the model did not run"):
        tensors = list(map(prepare, inputs, sample))
        times = time_runs(network, tensors, [(arguments.warmup, 0.0)])
        times += time_runs(network, tensors, [(arguments.runs, 0.0)] if arguments.runs else ENOUGH)
    peak = peak_rss_mib()
    for nanoseconds in times:
        print(f"run: inference {nanoseconds / 1e6:.6f} ms")
    if peak is not None:
        print(f"peak memory: {peak:.2f} MiB")
    with explained("preprocessing or postprocessing failed"):
        passes.measure(network, prepare, Samples(arguments.samples), arguments.outputs)


def first_run(folder: str) -> tuple[list[Input], list[Array]]:
    """The samples' files are unmapped on return, so that they do not count as the model's memory."""
    samples = Samples(folder)
    return samples.inputs, samples.of_run(0)


def time_runs(network: Network, tensors: list[Any], enough: list[tuple[int, float]]) -> list[int]:
    """Each run's nanoseconds, until one of the pairs of runs and seconds in `enough` is reached."""
    clock = time.perf_counter_ns
    times: list[int] = []
    began = clock()
    # The earliest time at which to stop, which can only move when the count reaches a pair's.
    deadlines = {runs: began + seconds * 1e9 for runs, seconds in enough}
    deadline = deadlines.get(0, float("inf"))
    end = began
    while end < deadline:
        start = clock()
        network(*tensors)
        end = clock()
        times.append(end - start)
        deadline = deadlines.get(len(times), deadline)
    return times


def peak_rss_mib() -> float | None:
    """The most that this process has had in memory. `ru_maxrss` would also count the program that started it."""
    status = Path("/proc/self/status")
    if status.exists():
        for line in status.read_bytes().splitlines():
            if line.startswith(b"VmHWM:"):
                return int(line.split()[1]) / 1024
    return None
