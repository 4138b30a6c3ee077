"""Runs a .rknn on the board, with rknn-toolkit-lite2."""

from __future__ import annotations

from argparse import Namespace

import harness
from interchange import Array, Input, Network
from rknnlite.api import RKNNLite


def as_input(stated: Input, sample: Array) -> Array:
    """The runtime takes four dimensions with the channels last. An image's normalisation is in the model."""
    given = sample if stated.is_image else stated.normalised(sample)
    return given.transpose(0, 2, 3, 1).copy() if given.ndim == 4 else given


def load(arguments: Namespace, stated: Input) -> Network:
    runtime = RKNNLite()
    if runtime.load_rknn(f"{arguments.model}/model.rknn") != 0 or runtime.init_runtime() != 0:
        raise SystemExit("error: the NPU's runtime cannot load the model")

    def run(sample: Array) -> list[Array]:
        outputs: list[Array] = runtime.inference(inputs=[sample])
        if not outputs:
            raise SystemExit("error: the NPU's runtime gave no outputs")
        return outputs

    return run


if __name__ == "__main__":
    harness.main(load, as_input)
