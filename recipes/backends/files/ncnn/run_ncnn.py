"""Times or runs a model with ncnn on the CPU."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import harness
import ncnn
import numpy as np
from interchange import Array, Input, Network


def open_net(folder: str, threads: int) -> Any:
    net = ncnn.Net()
    net.opt.num_threads = threads
    # ncnn would compute in 16 bits wherever the processor can.
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    if net.load_param(f"{folder}/model.param") != 0 or net.load_model(f"{folder}/model.bin") != 0:
        raise SystemExit("error: ncnn cannot load the converted model")
    return net


def extract(net: Any, sample: Array, blobs: list[str]) -> list[Array]:
    # An extractor keeps its results, so one that is used again computes nothing.
    extractor = net.create_extractor()
    extractor.set_light_mode(all(blob.startswith("out") for blob in blobs))
    extractor.input("in0", ncnn.Mat(sample[0]).clone())
    outputs = []
    for blob in blobs:
        status, output = extractor.extract(blob)
        if status != 0:
            raise SystemExit(f"error: ncnn failed with {status} on the way to {blob}")
        outputs.append(np.array(output))
    return outputs


def output_names(net: Any) -> list[str]:
    """In the ONNX model's order, which pnnx keeps in the names."""
    return sorted((name for name in net.output_names() if name.startswith("out")), key=lambda name: int(name[3:]))


def load(arguments: Namespace, stated: Input) -> Network:
    print(f"runtime: ncnn {ncnn.__version__}")
    net = open_net(arguments.model, arguments.threads)
    names = output_names(net)
    return lambda sample: extract(net, sample, names)


if __name__ == "__main__":
    harness.main(load)
