"""Times or runs a model with OpenVINO on the CPU."""

from __future__ import annotations

from argparse import Namespace

import harness
from interchange import Array, Input, Network
from runtime import compiled_for_cpu, openvino, port_of


def load(arguments: Namespace, *inputs: Input) -> Network:
    print(f"runtime: openvino {openvino.__version__}")
    model = compiled_for_cpu(f"{arguments.model}/model.xml", arguments.threads)
    granted = model.get_property("INFERENCE_NUM_THREADS")
    if granted != arguments.threads:
        raise SystemExit(f"error: `threads` is {arguments.threads}, and OpenVINO uses {granted} on this board's CPUs")
    print("arithmetic: fp32 wherever it is not quantised")
    request = model.create_infer_request()
    # The request's own memory. Filling it costs less than handing over a new tensor for each run.
    ports = [port_of(model, one.name) for one in inputs]
    buffers = [(index, request.get_tensor(port).data) for index, port in enumerate(ports) if port is not None]

    def run(*tensors: Array) -> tuple[Array, ...]:
        for index, buffer in buffers:
            buffer[...] = tensors[index]
        outputs: tuple[Array, ...] = request.infer(share_outputs=True).to_tuple()
        return outputs

    return run


if __name__ == "__main__":
    harness.main(load)
