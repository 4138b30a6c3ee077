"""quantise.py FOLDER INPUTS [CALIBRATION]: quantises the folder's model.tflite in place, with AI Edge Quantizer.

INPUTS is the model's inputs as JSON. Weights become int8, scaled per channel. With CALIBRATION so do the activations;
without it, LiteRT quantises them as it runs. The file's inputs and outputs stay float.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

import graph
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from ai_edge_quantizer import calibrator, qtyping, quantizer, recipe_manager
from ai_edge_quantizer.utils import qsv_utils, tfl_flatbuffer_utils
from harness import explained
from interchange import Array, Input, Samples
from mapping import Mapping
from run_litert import Session, open_file

OPERATIONS = qtyping.TFLOperationName
FLOAT = quantizer.AlgorithmName.NO_QUANTIZE
LAYERS = [
    OPERATIONS.CONV_2D,
    OPERATIONS.CONV_2D_TRANSPOSE,
    OPERATIONS.DEPTHWISE_CONV_2D,
    OPERATIONS.FULLY_CONNECTED,
    OPERATIONS.GATHER,
]


def signature_of(model: Any) -> Any:
    """Calibration runs the model through a signature, which files from older converters lack."""
    for signature in model.signatureDefs or []:
        if signature.subgraphIndex == 0:
            return signature
    signature = schema.SignatureDefT()
    signature.signatureKey = b"serving_default"
    signature.inputs = [named(f"input{place}", tensor) for place, tensor in enumerate(model.subgraphs[0].inputs)]
    signature.outputs = [named(f"output{place}", tensor) for place, tensor in enumerate(model.subgraphs[0].outputs)]
    model.signatureDefs = [*(model.signatureDefs or []), signature]
    return signature


def named(name: str, tensor: int) -> Any:
    entry = schema.TensorMapT()
    entry.name = name.encode()
    entry.tensorIndex = int(tensor)
    return entry


def make_pad_values_scalar(model: Any) -> None:
    """onnx2tf pads with a list of one value before a max pool, and the quantiser takes only a scalar."""
    for subgraph in model.subgraphs:
        for operator in subgraph.operators:
            if graph.code_of(model, operator) == graph.CODES.PADV2:
                value = subgraph.tensors[operator.inputs[2]]
                value.shape = []
                value.shapeSignature = None


def static_recipe(model: Any) -> Any:
    rules = recipe_manager.RecipeManager()
    # A transformer's normalisations and its attention mask have ranges that 8 bits cannot hold.
    for operation in LAYERS if graph.is_transformer(model) else [OPERATIONS.ALL_SUPPORTED]:
        rules.add_static_config(".*", operation, 8, 8)
    # LiteRT's int8 kernel reads only one scale for these weights, and gives wrong values if there are more.
    rules.add_static_config(".*", OPERATIONS.BATCH_MATMUL, 8, 8, qtyping.QuantGranularity.TENSORWISE)
    # A divisor that rounds to 0 stops the run.
    for operation in (OPERATIONS.INPUT, OPERATIONS.OUTPUT, OPERATIONS.DIV):
        rules.add_quantization_config(".*", operation, algorithm_key=FLOAT)
    tail = graph.tail_to_keep_in_float(model)
    for operator in tail:
        rules.add_quantization_config(only(operator, model), OPERATIONS.ALL_SUPPORTED, algorithm_key=FLOAT)
    if tail:
        print(f"left in float: the {len(tail)} operators after the last weights, which join an output's parts")
    return rules


def dynamic_recipe(model: Any) -> tuple[Any, dict[str, Any]]:
    """The rules, and the ranges that they need.

    The quantiser has no dynamic form of a lookup in a table, which is most of a small text model. The static form
    needs no samples either, since the result has the table's own range.
    """
    rules = recipe_manager.RecipeManager()
    rules.add_dynamic_config(".*", OPERATIONS.ALL_SUPPORTED, 8)
    ranges = {}
    main = model.subgraphs[0]
    for index, (table, *_) in graph.weights_by_layer(model, main).items():
        operator = main.operators[index]
        if graph.code_of(model, operator) == graph.CODES.GATHER and table.type == graph.TYPES.FLOAT32:
            rules.add_static_config(only(operator, model), OPERATIONS.GATHER, 8, 8)
            values = tfl_flatbuffer_utils.get_tensor_data(table, model.buffers)
            name = main.tensors[operator.outputs[0]].name.decode()
            ranges[name] = {"min": values.min(keepdims=True), "max": values.max(keepdims=True)}
    return rules, ranges


def only(operator: Any, model: Any) -> str:
    """The pattern by which a rule names this one operator."""
    return f"^{re.escape(tfl_flatbuffer_utils.get_op_scope(operator, model.subgraphs[0].tensors))}$"


def calibration_feeds(session: Session, samples: Samples, model: Any) -> list[dict[str, Array]]:
    names = {entry.tensorIndex: entry.name.decode() for entry in signature_of(model).inputs}
    feeds = []
    for run in range(len(samples)):
        prepared = map(session.prepare, samples.inputs, samples.of_run(run))
        placed = zip(session.places.inputs, prepared, strict=True)
        used = [(place.position, tensor) for place, tensor in placed if place.position is not None]
        feeds.append({names[model.subgraphs[0].inputs[position]]: tensor for position, tensor in used})
    return feeds


def quantised(path: Path, session: Session, calibration: list[str]) -> bytearray:
    model = flatbuffer_utils.read_model(path)
    key = signature_of(model).signatureKey.decode()
    make_pad_values_scalar(model)
    for buffer in model.buffers:
        # Anything but an array is packed a byte at a time.
        if buffer.data is not None:
            buffer.data = np.frombuffer(buffer.data, np.uint8)
    content = bytes(flatbuffer_utils.convert_object_to_bytearray(model))
    if calibration:
        rules = static_recipe(model)
        # The default is a moving average, which clips whatever only a few samples reach.
        observer = calibrator.Calibrator(content, num_threads=1, qsv_update_func=qsv_utils.min_max_update)
        observer.calibrate({key: calibration_feeds(session, Samples(calibration[0]), model)}, rules)
        ranges = observer.get_model_qsvs()
    else:
        rules, ranges = dynamic_recipe(model)
    tool = quantizer.Quantizer(content, rules.get_quantization_recipe())
    result = tool.quantize(ranges, enable_progress_bar=False, enable_progress_report=False)
    return bytearray(result.quantized_model)


def mend_readers_of_outputs(content: bytearray) -> None:
    """If the last operator reads one of the model's outputs, the quantiser gives it the float copy, even in int8."""
    # Its arrays are views of `content`.
    model = flatbuffer_utils.convert_bytearray_to_object(content)
    main = model.subgraphs[0]
    dequantising = [one for one in main.operators if graph.code_of(model, one) == graph.CODES.DEQUANTIZE]
    originals = {one.outputs[0]: one.inputs[0] for one in dequantising if one.outputs[0] in main.outputs}
    for operator in main.operators:
        is_int8 = any(main.tensors[tensor].type == graph.TYPES.INT8 for tensor in operator.outputs)
        if is_int8 and graph.code_of(model, operator) not in (graph.CODES.QUANTIZE, graph.CODES.CAST):
            operator.inputs[:] = [originals.get(tensor, tensor) for tensor in operator.inputs]


def main() -> None:
    folder, described, *calibration = sys.argv[1:]
    inputs = [Input(one) for one in json.loads(described)]
    path = Path(folder, "model.tflite")
    with explained("AI Edge Quantizer cannot quantise the model"):
        interpreter = open_file(path)
        places = Mapping.read(folder, interpreter)
        content = quantised(path, Session(interpreter, places, inputs), calibration)
    mend_readers_of_outputs(content)
    # The interpreter has the old file mapped.
    path.unlink()
    path.write_bytes(content)
    with explained("LiteRT cannot load the quantised model"):
        Session(open_file(path), places, inputs)
    graph.print_quantised_share(flatbuffer_utils.read_model(path))


if __name__ == "__main__":
    main()
