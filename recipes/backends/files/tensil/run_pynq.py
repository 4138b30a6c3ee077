"""Times or runs a compiled model under PYNQ. $DRIVER is the folder that holds Tensil's `tcu_pynq` package."""

from __future__ import annotations

import os
import sys
from argparse import Namespace

import harness
from interchange import Array, Input, Network
from vectors import Compiled, to_vectors

sys.path.append(os.environ["DRIVER"])

from pynq import Overlay
from tcu_pynq.architecture import pynqz1
from tcu_pynq.driver import Driver


def load(arguments: Namespace, stated: Input) -> Network:
    model = Compiled(arguments.model)
    driver = Driver(pynqz1, Overlay(os.environ["BITSTREAM"]).axi_dma_0)
    driver.load_model(str(model.manifest))

    def run(vectors: Array) -> list[Array]:
        outputs = driver.run({stated.name: vectors})
        return [model.output(name, outputs[name]) for name in model.shapes]

    return run


if __name__ == "__main__":
    harness.main(load, lambda stated, sample: to_vectors(stated, sample, pynqz1.array_size))
