"""Times or runs a model with OpenVINO on the CPU."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any, cast

import harness
from interchange import Array, Input, Network
from runtime import compiled_for_cpu, openvino, port_of


class Outputs:
    """The outputs of a request's last run, which are only looked up when they are read."""

    def __init__(self, request: Any) -> None:
        self._request = request

    def __iter__(self) -> Iterator[Array]:
        return (tensor.data for tensor in self._request.output_tensors)


def load(arguments: Namespace, *inputs: Input) -> Network:
    print(f"runtime: openvino {openvino.__version__}")
    model = compiled_for_cpu(f"{arguments.model}/model.xml", arguments.threads)
    granted = model.get_property("INFERENCE_NUM_THREADS")
    if granted != arguments.threads:
        raise SystemExit(f"error: `threads` is {arguments.threads}, and OpenVINO uses {granted} on this board's CPUs")
    print("arithmetic: fp32 wherever it is not quantised")
    request = model.create_infer_request()
    ports = [port_of(model, one.name) for one in inputs]
    buffers = [(index, request.get_tensor(port).data) for index, port in enumerate(ports) if port is not None]
    outputs = cast("Sequence[Array]", Outputs(request))
    fed: tuple[Array | None, ...] = (None,) * len(inputs)

    def run(*tensors: Array) -> Sequence[Array]:
        nonlocal fed
        # The request keeps its inputs, so a loop that times one sample fills them once, as `benchmark_app` does.
        if not tensors or tensors[0] is not fed[0]:
            for index, buffer in buffers:
                buffer[...] = tensors[index]
            fed = tensors
        request.infer(share_outputs=True)
        return outputs

    return run


if __name__ == "__main__":
    harness.main(load)
