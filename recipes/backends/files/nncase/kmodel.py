"""Times or runs a .kmodel: with `nncaseruntime` on the board, and in nncase's simulator elsewhere."""

from __future__ import annotations

import importlib
import platform
from argparse import Namespace
from pathlib import Path

import harness
from interchange import Array, Input, Network

IS_BOARD = platform.machine() == "riscv64"
runtime = importlib.import_module("nncaseruntime" if IS_BOARD else "nncase")


def as_input(stated: Input, sample: Array) -> Array:
    """The normalisation of an image is compiled into the model."""
    return sample if stated.is_image else stated.normalised(sample)


def load(arguments: Namespace, stated: Input) -> Network:
    machine = runtime.Interpreter() if IS_BOARD else runtime.Simulator()
    code = Path(arguments.model, "model.kmodel").read_bytes()
    machine.load_model(code)
    outputs = range(int(Path(arguments.model, "outputs").read_text()))

    def run(sample: Array) -> list[Array]:
        machine.set_input_tensor(0, runtime.RuntimeTensor.from_numpy(sample))
        machine.run()
        return [machine.get_output_tensor(index).to_numpy() for index in outputs]

    return run


if __name__ == "__main__":
    harness.main(load, as_input)
