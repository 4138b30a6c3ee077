"""Runs hb_mapper's quantised model on the host."""

from argparse import Namespace
from pathlib import Path

import harness
import numpy as np
from horizon_tc_ui import HB_ONNXRuntime
from interchange import Array, Input, Network


def as_on_the_bpu(stated: Input, sample: Array, kind: str) -> Array:
    """The BPU widens NV12 to YUV444, and takes pixels as int8."""
    if kind == "featuremap":
        return stated.normalised(sample)
    pixels = stated.nhwc(sample)
    if kind == "nv12":
        height, width = stated.size
        luma, chroma = np.split(stated.nv12(sample), [height])
        chroma = chroma.reshape(height // 2, width // 2, 2).repeat(2, axis=0).repeat(2, axis=1)
        pixels = np.dstack([luma, chroma])[None]
    return (pixels.astype(np.int16) - 128).astype(np.int8)


def load(arguments: Namespace, stated: Input) -> Network:
    session = HB_ONNXRuntime(model_file=f"{arguments.model}/simulator/quantized.onnx")
    kind = Path(arguments.model, "simulator/input").read_text().strip()
    return lambda sample: session.run_direct(None, {stated.name: as_on_the_bpu(stated, sample, kind)})


if __name__ == "__main__":
    harness.main(load, prepare=lambda _, sample: sample)
