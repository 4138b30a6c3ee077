"""reference.py MODEL SAMPLES OUT OUTPUTS_JSON: runs the float model, which conversions are scored against."""

import json
import sys

import onnx
import onnxruntime
from interchange import Samples
from outputs import write_reference

# They hand on their first input's values, so they say nothing about what an output is.
PASSING = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
PASSING |= {"QuantizeLinear", "DequantizeLinear"}
SIZED_BY_DATA = {"NonZero", "NonMaxSuppression", "Unique", "Compress"}


def last_operators(graph: onnx.GraphProto) -> dict[str, str]:
    """The operator that computes each of a graph's values."""
    operators: dict[str, str] = {}
    for node in graph.node:
        operator = operators.get(node.input[0], "") if node.op_type in PASSING else node.op_type
        operators.update(dict.fromkeys(node.output, operator))
    return operators


def sized_by_data(graph: onnx.GraphProto) -> set[str]:
    """The outputs that may have another size after a conversion, even if all of the float model's runs agree."""
    behind: set[str] = set()
    for node in graph.node:
        if node.op_type in SIZED_BY_DATA or behind.intersection(node.input):
            behind.update(node.output)
    return behind.intersection(output.name for output in graph.output)


def main() -> None:
    model, folder, out, stated = sys.argv[1:]
    graph = onnx.load(model, format="protobuf", load_external_data=False).graph
    operators = last_operators(graph)
    varying = sized_by_data(graph)
    del graph
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    samples = Samples(folder)
    results = (session.run(None, feed) for feed in samples.feeds())
    write_reference(samples, json.loads(stated), names, results, out, operators, varying)


if __name__ == "__main__":
    main()
