"""Times or runs a model with ncnn on the CPU."""

from __future__ import annotations

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import harness
import ncnn
import numpy as np
from interchange import Array, Input, Network

# The conversion writes it: the blob of each of the ONNX model's inputs and outputs, and where its batch is.
BLOBS = "blobs.json"


class Model:
    """A converted model. pnnx names its blobs by their place among the ONNX model's inputs and outputs."""

    def __init__(self, folder: str | Path, threads: int) -> None:
        blobs = json.loads(Path(folder, BLOBS).read_bytes())
        self.inputs: dict[str, dict[str, Any]] = blobs["inputs"]
        self.outputs: dict[str, int | None] = blobs["outputs"]
        self.net = ncnn.Net()
        options = self.net.opt
        options.num_threads = threads
        # ncnn would compute in 16 bits wherever the processor can.
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = False
        options.use_bf16_storage = False
        if self.net.load_param(f"{folder}/model.param") != 0 or self.net.load_model(f"{folder}/model.bin") != 0:
            raise SystemExit("error: ncnn cannot load the converted model")

    def as_mat(self, name: str, tensor: Array) -> Any:
        """A copy that ncnn owns, with the padding between channels that its layers rely on."""
        described = self.inputs[name]
        values = np.ascontiguousarray(tensor, described["type"])
        axis = described["batch_axis"]
        if axis is None:
            return ncnn.Mat(values).clone()
        if values.shape[axis] == 1:
            # Unlike `batch_index`, this also suits a board's older ncnn.
            values = np.ascontiguousarray(values.squeeze(axis))
            return ncnn.Mat(values).clone()
        return ncnn.Mat(values, batch_index=axis).clone()

    def runner(self, blobs: dict[str, int | None], keep_all: bool = False) -> Network:
        """From the inputs' mats to these blobs. Only a blob that has a batch, along the given axis, is copied."""
        create_extractor = self.net.create_extractor
        inputs = [(one["blob"], index) for index, one in enumerate(self.inputs.values())]
        outputs = list(blobs.items())

        def run(*mats: Any) -> list[Any]:
            # An extractor keeps its results, so one that is used again computes nothing.
            extractor = create_extractor()
            if keep_all:
                extractor.set_light_mode(False)
            for blob, index in inputs:
                extractor.input(blob, mats[index])
            found = []
            for blob, batch_axis in outputs:
                status, mat = extractor.extract(blob)
                if status != 0:
                    raise failure(status, blob)
                found.append(mat if batch_axis is None else mat.numpy(batch_index=batch_axis))
            return found

        def run_single(mat: Any) -> list[Any]:
            """Without the loops, whose time a tiny model would show."""
            extractor = create_extractor()
            extractor.input("in0", mat)
            status, found = extractor.extract("out0")
            if status != 0:
                raise failure(status, "out0")
            return [found]

        return run_single if len(inputs) == 1 and outputs == [("out0", None)] and not keep_all else run


def failure(status: int, blob: str) -> SystemExit:
    return SystemExit(f"error: ncnn failed with {status} on the way to {blob}")


class Runner:
    """The harness's two functions, of which the second needs the model that the first opens."""

    def load(self, arguments: Namespace, *inputs: Input) -> Network:
        print(f"runtime: ncnn {ncnn.__version__}")
        self.model = Model(arguments.model, arguments.threads)
        return self.model.runner(self.model.outputs)

    def prepare(self, one: Input, sample: Array) -> Any:
        return self.model.as_mat(one.name, one.normalised(sample))


if __name__ == "__main__":
    runner = Runner()
    harness.main(runner.load, runner.prepare)
