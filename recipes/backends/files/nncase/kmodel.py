"""Times or runs a .kmodel: with `nncaseruntime` on the board, or in nncase's simulator if $SIMULATED is set."""

from __future__ import annotations

import importlib
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import harness
from interchange import Array, Input, Network


def as_input(stated: Input, sample: Array) -> Array:
    """The normalisation of an image is compiled into the model."""
    return sample if stated.is_image else stated.normalised(sample)


class Output:
    """It is copied out of the KPU's memory only when its values are asked for."""

    def __init__(self, machine: Any, index: int) -> None:
        self.machine = machine
        self.index = index

    def __array__(self, *_: Any, **__: Any) -> Array:
        values: Array = self.machine.get_output_tensor(self.index).to_numpy()
        return values


class Kpu:
    def __init__(self, is_simulated: bool) -> None:
        name = "nncase" if is_simulated else "nncaseruntime"
        with harness.explained(f"Python's module {name} did not load"):
            self.runtime = importlib.import_module(name)
        self.create_machine = self.runtime.Simulator if is_simulated else self.runtime.Interpreter
        print(f"runtime: {name}")

    def load(self, arguments: Namespace, _: Input) -> Network:
        self.machine = self.create_machine()
        self.machine.load_model(Path(arguments.model, "model.kmodel").read_bytes())
        self.outputs: Sequence[Any] = [Output(self.machine, index) for index in range(self.machine.outputs_size)]
        return self.run

    def write(self, stated: Input, sample: Array) -> None:
        self.machine.set_input_tensor(0, self.runtime.RuntimeTensor.from_numpy(as_input(stated, sample)))

    def run(self, _: None) -> Sequence[Array]:
        self.machine.run()
        return self.outputs


if __name__ == "__main__":
    kpu = Kpu("SIMULATED" in os.environ)
    if sys.argv[1:] != ["check"]:
        harness.main(kpu.load, kpu.write)
