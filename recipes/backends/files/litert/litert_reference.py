"""litert_reference.py MODEL SAMPLES OUT OUTPUTS_JSON: runs a .tflite file for the outputs that it is scored against.

This uses LiteRT's own kernels, and the backend uses XNNPACK's, so each checks the other.
"""

import json
import sys
from typing import Any

import graph
from ai_edge_litert.tools import flatbuffer_utils
from harness import explained
from interchange import Samples
from mapping import Mapping
from outputs import write_reference
from run_litert import Session, open_file

CODES = graph.CODES
# The operators that say what an output is, by their names in ONNX.
TELLING = {
    CODES.ARG_MAX: "ArgMax",
    CODES.ARG_MIN: "ArgMin",
    CODES.TOPK_V2: "TopK",
    CODES.SOFTMAX: "Softmax",
    CODES.LOG_SOFTMAX: "LogSoftmax",
    CODES.LOGISTIC: "Sigmoid",
}
# They hand on their first input's values.
PASSING = graph.CARRIERS | {CODES.SQUEEZE, CODES.EXPAND_DIMS}


def last_operators(model: Any) -> list[str]:
    """The operator that computes each output, if it is a telling one."""
    main = model.subgraphs[0]
    operators: dict[int, str] = {}
    for operator in main.operators or []:
        code = graph.code_of(model, operator)
        name = operators.get(operator.inputs[0], "") if code in PASSING else TELLING.get(code, "")
        operators.update(dict.fromkeys([] if operator.outputs is None else operator.outputs, name))
    return [operators.get(tensor, "") for tensor in main.outputs]


def main() -> None:
    model, folder, out, stated = sys.argv[1:]
    samples = Samples(folder)
    with explained("LiteRT cannot run the .tflite file"):
        interpreter = open_file(model, xnnpack=False)
        session = Session(interpreter, Mapping.unchanged(interpreter), samples.inputs)
        names = [details["name"] for details in session.output_details]
        operators = dict(zip(names, last_operators(flatbuffer_utils.read_model(model)), strict=True))
        runs = (map(session.prepare, samples.inputs, samples.of_run(run)) for run in range(len(samples)))
        results = (list(session.run_afresh(*prepared)) for prepared in runs)
        write_reference(samples, json.loads(stated), names, results, out, operators)


if __name__ == "__main__":
    main()
