"""Times or runs a converted model with ONNX Runtime's Python package, on the CPU.

$MODEL_FILE is the file that `start.sh` chose for the board's processor. Without it, `model.onnx` is run.
$TRACE is a folder for a profile, and for the graph that ran.
"""

from __future__ import annotations

import atexit
import os
from argparse import Namespace
from pathlib import Path

import harness
import onnxruntime
from interchange import Input, Network


def load(arguments: Namespace, *inputs: Input) -> Network:
    model = os.environ.get("MODEL_FILE", f"{arguments.model}/model.onnx")
    return session_of(model, onnxruntime.SessionOptions(), arguments.threads, inputs)


def session_of(model: str, options: onnxruntime.SessionOptions, threads: int, inputs: tuple[Input, ...]) -> Network:
    print(f"runtime: onnxruntime {onnxruntime.__version__}")
    options.intra_op_num_threads = threads
    if trace := os.environ.get("TRACE"):
        options.enable_profiling = True
        options.profile_file_prefix = f"{trace}/profile"
        options.optimized_model_filepath = f"{trace}/graph.onnx"
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    if trace:
        Path(trace, "weights").unlink(missing_ok=True)
        atexit.register(session.end_profiling)
    names = [one.name for one in inputs]
    outputs = [output.name for output in session.get_outputs()]
    if len(names) == 1:
        # Pairing names and tensors takes a microsecond, which a tiny model would show.
        return lambda tensor: session.run(outputs, {names[0]: tensor})
    return lambda *tensors: session.run(outputs, dict(zip(names, tensors)))  # noqa: B905 (Python 3.8)


if __name__ == "__main__":
    harness.main(load)
