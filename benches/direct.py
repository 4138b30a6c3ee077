"""direct.py BACKEND CONVERTED SHAPE RUNS: prints the median milliseconds of a runtime that is called without boardrig.

Each call is the one in its runtime's own examples, on one thread in fp32, with an input that is ready.
"""

import json
import statistics
import sys
import time
from typing import Any

import numpy as np

WARMUP = 3
clock = time.perf_counter_ns


def time_onnxruntime(folder: str, tensor: Any, runs: int) -> list[int]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    times = []
    for _ in range(runs):
        start = clock()
        session.run(None, {name: tensor})
        times.append(clock() - start)
    return times


def time_ncnn(folder: str, tensor: Any, runs: int) -> list[int]:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = 1
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    net.load_param(f"{folder}/model.param")
    net.load_model(f"{folder}/model.bin")
    mat = ncnn.Mat(tensor[0]).clone()
    times = []
    for _ in range(runs):
        start = clock()
        with net.create_extractor() as extractor:
            extractor.input("in0", mat)
            extractor.extract("out0")
        times.append(clock() - start)
    return times


def time_litert(folder: str, tensor: Any, runs: int) -> list[int]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=f"{folder}/model.tflite", num_threads=1)
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]
    result = interpreter.get_output_details()[0]
    # The conversion moves the channels to the end.
    tensor = tensor.reshape(source["shape"])
    times = []
    for _ in range(runs):
        start = clock()
        interpreter.set_tensor(source["index"], tensor)
        interpreter.invoke()
        interpreter.get_tensor(result["index"])
        times.append(clock() - start)
    return times


def time_openvino(folder: str, tensor: Any, runs: int) -> list[int]:
    # This makes the import of its telemetry fail, which it does without.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    request = openvino.Core().compile_model(f"{folder}/model.xml", "CPU", settings).create_infer_request()
    request.set_input_tensor(openvino.Tensor(tensor))
    times = []
    for _ in range(runs):
        start = clock()
        request.infer(share_outputs=True)
        times.append(clock() - start)
    return times


def main() -> None:
    backend, folder, shape, runs = sys.argv[1:]
    timers = {"onnxruntime": time_onnxruntime, "ncnn": time_ncnn, "litert": time_litert, "openvino": time_openvino}
    tensor = np.random.RandomState(0).standard_normal(json.loads(shape)).astype(np.float32)
    times = timers[backend](folder, tensor, WARMUP + int(runs))
    print(statistics.median(times[WARMUP:]) / 1e6)


if __name__ == "__main__":
    main()
