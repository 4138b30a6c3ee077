"""convert.py MODEL INPUTS PRECISION OUT [CALIBRATION WEIGHT_BITS METHOD]: writes an ONNX model as OpenVINO's IR.

INPUTS is the model's inputs as JSON, which fixes their sizes. With CALIBRATION, NNCF quantises the model to int8.
"""

import gc
import json
import re
import sys
from pathlib import Path
from typing import Any

import compiled
import graph
import listing
from harness import explained
from interchange import Input, Samples
from layers import Network
from runtime import compiled_for_cpu, openvino, port_of


def read(path: str, inputs: list[Input]) -> Any:
    try:
        model = openvino.Core().read_model(path)
    except RuntimeError as error:
        # OpenVINO names them only after several lines of its own source positions.
        if lacking := re.search(r"No conversion rule found for operations: (.+)", str(error)):
            sys.exit(f"error: OpenVINO lacks the model's operators {lacking[1]}")
        raise
    names = {one.name for one in inputs}
    for port in model.inputs:
        if not names & port.get_names():
            sys.exit(f"error: OpenVINO gave the model an input `{port.get_any_name()}` that the ONNX file lacks")
    model.reshape({one.name: openvino.PartialShape(one.shape) for one in inputs if port_of(model, one.name)})
    return model


def main() -> None:
    source, inputs, precision, out, *quantisation = sys.argv[1:]
    with explained("OpenVINO cannot read the model"):
        model = read(source, [Input(one) for one in json.loads(inputs)])
    network, rounding = Network(), None
    if quantisation:
        # Only the toolchain `nncf` has what this imports.
        from quantise import quantised

        calibration, weight_bits, method = quantisation
        parts = listing.parts_by_node(model, network)
        raised = [one for name in network.raised("fp32") for one in parts.get(name, [])]
        with explained("NNCF cannot quantise the model"):
            model = quantised(model, Samples(calibration), weight_bits, method, raised)
        rounding = listing.rounding(model, network, int(weight_bits))
    operators = listing.operators(model, network)
    network.check(operators)
    network.write(out, operators, rounding)
    path = Path(out, "model.xml")
    openvino.save_model(model, path, compress_to_fp16=False)
    with explained("OpenVINO cannot compile the model"):
        compiled.check_raised_layers(compiled_for_cpu(path, threads=1), network)
    if precision.startswith("int"):
        print(f"quantised weights: {100 * graph.quantised_share(model):.1f}%")


if __name__ == "__main__":
    # On a small model, a fifth of the time went to searching NNCF's modules and graphs for garbage, also on exit.
    gc.set_threshold(100_000)
    main()
    gc.freeze()
