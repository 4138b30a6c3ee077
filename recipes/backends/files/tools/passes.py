"""Times whole passes, as an application makes them: decode a frame, resize, normalise, infer, and postprocess.

`prepare` puts the frame beside the one sample that `time` gets. Where a frame cannot be decoded, the normalisation is
printed under its own name, and there is no end-to-end time.

`passes.py SAMPLES RUN OUTPUTS_JSON` does so around a run that the native runner has made, and left in the folder RUN.
"""

from __future__ import annotations

import importlib.util
import io
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from interchange import Array, Input, Network, Samples
from tensors import Form

# The encoded image, and a line that says what it is.
FRAME, FRAME_DESCRIPTION = "frame", "frame.txt"
# The usual `warmup: 3` would drop the first three of any more.
MAX_PASSES = 3
MAX_SECONDS = 0.5


def measure(network: Network, prepare: Callable[[Input, Array], Any], samples: Samples, outputs: str | None) -> None:
    measure_around(lambda tensors: timed(network, *tensors), prepare, samples, outputs)


def measure_around(
    infer: Callable[[list[Any]], tuple[float, Any]],
    prepare: Callable[[Input, Array], Any],
    samples: Samples,
    outputs: str | None,
) -> None:
    """`infer` gives a run's milliseconds and its outputs."""
    stored = samples.of_run(0)
    frame, description = find_frame(samples)
    print(f"frame: {description}")
    is_whole = frame is not None or not any(map(takes_frame, samples.inputs))
    postprocess = find_postprocessing(outputs, samples)

    def preprocess() -> list[Any]:
        tensors = []
        for index, one in enumerate(samples.inputs):
            sample = decoded(frame, one) if frame is not None and takes_frame(one) else stored[index]
            tensors.append(prepare(one, sample))
        return tensors

    # A first call loads a decoder or a part of NumPy, which no later one does.
    preprocess()
    deadline = time.perf_counter() + MAX_SECONDS
    for index in range(MAX_PASSES):
        before, tensors = timed(preprocess)
        inference, results = infer(tensors)
        parts = [f"{'preprocess' if is_whole else 'normalise'} {before:.6f} ms"]
        after = 0.0
        if postprocess is not None:
            if index == 0:
                postprocess(results)
            after, _ = timed(postprocess, results)
            parts.append(f"postprocess {after:.6f} ms")
        if is_whole:
            parts.append(f"end to end {before + inference + after:.6f} ms")
        print("pass:", ", ".join(parts))
        if time.perf_counter() > deadline:
            break


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """Its milliseconds, and its result."""
    start = time.perf_counter_ns()
    result = work(*arguments)
    return (time.perf_counter_ns() - start) / 1e6, result


def takes_frame(one: Input) -> bool:
    return one.is_image and one.fill is None


def find_frame(samples: Samples) -> tuple[bytes | None, str]:
    """The encoded frame, if this board can use it, and what to say of it."""
    if not any(map(takes_frame, samples.inputs)):
        return None, "none: the inputs are ready tensors"
    if not (samples.folder / FRAME).exists():
        return None, "none: the samples came without one"
    if importlib.util.find_spec("PIL") is None:
        return None, "none: the board's Python has no Pillow"
    return (samples.folder / FRAME).read_bytes(), (samples.folder / FRAME_DESCRIPTION).read_text().strip()


def decoded(frame: bytes, one: Input) -> Array:
    """One run's samples. Each of a batch would be another frame, so each is decoded."""
    from PIL import Image
    from pixels import resized

    batch = np.empty(one.shape, np.uint8)
    for row in batch:
        row[...], _ = resized(Image.open(io.BytesIO(frame)), one)
    return batch


def find_postprocessing(outputs: str | None, samples: Samples) -> Callable[[Sequence[Array]], object] | None:
    if outputs is None:
        return None
    import postprocess

    work = postprocess.for_outputs(outputs, samples)
    if work is None:
        return None
    # A runner may give its runtime's own kind of tensor, and leave any copy to here.
    return lambda results: work([np.asarray(result) for result in results])


def main() -> None:
    samples, run, outputs = sys.argv[1:]
    milliseconds = float(Path(run, "milliseconds.txt").read_text())
    count = len(Path(run, "lengths.txt").read_text().split())
    results = [np.fromfile(Path(run, f"output{index}.f32"), "<f4") for index in range(count)]
    measure_around(lambda _: (milliseconds, results), Form.read(samples).of, Samples(samples), outputs)


if __name__ == "__main__":
    main()
