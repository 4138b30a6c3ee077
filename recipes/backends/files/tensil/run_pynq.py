"""Times or runs a compiled model under PYNQ. $DRIVER is the folder that holds Tensil's `tcu_pynq` package.

`Driver.run` also converts and copies the input and the outputs, so its parts are called here one by one.
"""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

import harness
import numpy as np
from interchange import Array, Input, Network
from vectors import Compiled

sys.path.append(os.environ["DRIVER"])

with harness.explained(f"PYNQ, or Tensil's `tcu_pynq` in {os.environ['DRIVER']}, did not load"):
    from pynq import Overlay
    from tcu_pynq.driver import Driver
    from tcu_pynq.model import model_from_json


class Output:
    """It is read from the accelerator's memory only when its values are asked for."""

    def __init__(self, read: Callable[[int], Array], index: int) -> None:
        self.read = read
        self.index = index

    def __array__(self, *_: Any, **__: Any) -> Array:
        return self.read(self.index)


class Accelerator:
    def load(self, arguments: Namespace, _: Input) -> Network:
        self.model = Compiled(arguments.model)
        architecture = model_from_json(self.model.manifest.read_text()).arch
        self.driver = Driver(architecture, Overlay(os.environ["BITSTREAM"]).axi_dma_0)
        self.driver.load_model(str(self.model.manifest))
        # The program ends by copying a probe, which shows that it has run.
        ending = b"".join(self.driver.layout.to_bytes(step) for step in self.driver.prepare_flush_probe())
        self.program = self.driver.program + ending
        self.outputs: Sequence[Any] = [Output(self.read, index) for index in range(len(self.model.output_names))]
        return self.run

    def write(self, stated: Input, sample: Array) -> None:
        values = self.driver.to_fixed(self.model.input_vectors(stated.normalised(sample))).astype(np.uint16)
        (place,) = self.driver.model.inputs
        self.driver.dram0.write(self.driver.scalar_address(place.base), values)

    def run(self, _: None) -> Sequence[Array]:
        """A run may overwrite its input. The program has no branches, so a repeated one takes as long all the same."""
        self.driver.prepare_flush_probe()
        self.driver.instruction_stream.write(self.program, align=self.driver.layout.instruction_size_bytes)
        self.driver.wait_for_flush()
        return self.outputs

    def read(self, index: int) -> Array:
        pieces = [
            self.driver.dram0.read(self.driver.scalar_address(piece.base), self.driver.scalar_address(piece.size))
            for piece in self.driver.model.outputs
            if piece.name == self.model.output_names[index]
        ]
        return self.model.output(index, self.driver.from_fixed(np.concatenate(pieces)))


if __name__ == "__main__":
    if sys.argv[1:] == ["check"]:
        if not os.path.isfile(os.environ["BITSTREAM"]):
            sys.exit(
                f"error: there is no bitstream at {os.environ['BITSTREAM']}; the board's `params.bitstream` names it"
            )
        print("runtime: tcu_pynq")
    else:
        accelerator = Accelerator()
        harness.main(accelerator.load, accelerator.write)
