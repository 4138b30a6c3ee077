"""convert.py FOLDER OUT PRECISION ACTIVATIONS METHOD [CALIBRATION]: makes FOLDER/model.onnx int8, int8-dynamic or fp16.

A conversion serves every board, so an int8 one has two files: with weights of 8 bits, and of 7 for the processors that
overflow on those. The runner picks between them.
"""

import logging
import sys
from collections.abc import Callable
from pathlib import Path

import calibrate
import graphs
import guards
import listing
import onnx
import onnxruntime
import origins
from harness import explained
from interchange import Samples
from layers import WITH_WEIGHTS, Network
from onnxruntime import quantization
from onnxruntime.quantization.onnx_model import ONNXModel
from onnxruntime.quantization.quant_utils import load_model_with_shape_infer
from onnxruntime.quantization.registry import QDQRegistry, QLinearOpsRegistry
from onnxruntime.transformers.float16 import convert_float_to_float16
from quantised import print_share

MODEL = "model.onnx"
SEVEN_BIT_MODEL = "alternative/7-bit.onnx"
# One ONNX file ends at 2 GiB. Of a model that comes near, the weights go into a second one.
MAX_SINGLE_FILE = 1800 << 20
# The first with a scale for each channel. With an older one the quantiser writes a file that will not load.
PER_CHANNEL_OPSET = 13
# Those that `quantize_static` takes.
ALL_OPERATORS = sorted({*QLinearOpsRegistry, *QDQRegistry})
# Between a transformer's layers a few values are far larger than the rest, which 8 bits cannot hold together.
LAYER_OPERATORS = ["Conv", "Gather", "Gemm", "MatMul"]
QUANTISING_OPERATORS = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeLSTM"}
ACTIVATIONS = ["static", "dynamic"]

# Writes a file, with weights of 7 bits if told so.
Quantise = Callable[[Path, bool], None]


def simplified(source: Path, min_opset: int) -> Path:
    """Folds constants and batch normalisation. A quantiser leaves in float any weight that is not a plain tensor."""
    model = onnx.load(source, load_external_data=False)
    Network().name_nodes(model.graph.node)
    if any(opset.version < min_opset for opset in model.opset_import if opset.domain in graphs.STANDARD_DOMAINS):
        model = onnx.version_converter.convert_version(model, min_opset)
    graphs.fix_weights(model)
    onnx.save(model, source)

    target = Path("simplified", MODEL)
    target.parent.mkdir()
    options = onnxruntime.SessionOptions()
    # Higher levels rewrite the graph for this machine's processor.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    options.add_session_config_entry("session.disable_prepacking", "1")
    # That fusion puts reshapes between the layers of a transformer, which hide them from later ones.
    onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"])

    model = onnx.load(target, load_external_data=False)
    graphs.name_nodes(model)
    graphs.drop_unused_opsets(model)
    onnx.save(model, target)
    return target


def asked_for(precision: str, graph: onnx.GraphProto, network: Network) -> set[str]:
    """The names that the user's nodes of this precision have in the simplified graph."""
    nodes = origins.nodes_behind(graph, network, network.raised(precision))
    return {inner.name for node in nodes for inner in graphs.with_bodies(node)}


def static_quantiser(source: Path, network: Network, samples: Samples, method: str, is_large: bool) -> Quantise:
    """Calibrates once, for both widths of weights."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(source, load_external_data=False)).graph
    if graphs.is_transformer(graph):
        operators = LAYER_OPERATORS
        options = {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": ["MatMul"]}
    else:
        operators = ALL_OPERATORS
        options = {}
    ranges, masks = calibrate.ranges(source, samples, method, operators)
    masking = [node.name for node in graph.node if masks.intersection([*node.input, *node.output])]
    raised = asked_for("fp32", graph, network)
    kept_float = raised | ({*graphs.decoding_nodes(graph), *masking} - asked_for("int8", graph, network))
    quantised = {node.name for node in graph.node if node.op_type in operators} - kept_float

    def quantise(target: Path, reduce_range: bool) -> None:
        quantiser = quantization.QDQQuantizer(
            load_model_with_shape_infer(source),
            per_channel=True,
            reduce_range=reduce_range,
            weight_qType=quantization.QuantType.QInt8,
            activation_qType=quantization.QuantType.QUInt8,
            tensors_range=ranges,
            nodes_to_quantize=[],
            nodes_to_exclude=sorted(kept_float),
            op_types_to_quantize=operators,
            extra_options=options,
        )
        quantiser.quantize_model()
        if operators == LAYER_OPERATORS:
            graphs.keep_biases_apart(quantiser.model.graph(), quantised)
        if raised:
            guards.insert(quantiser.model.graph(), raised, quantised)
        quantiser.model.save_model_to_file(str(target), is_large)

    return quantise


def dynamic_quantiser(source: Path, network: Network, is_large: bool) -> Quantise:
    raised = asked_for("fp32", onnx.load(source, load_external_data=False).graph, network)
    # The quantiser first splits each `Gemm`, and renames its product.
    kept_float = sorted(raised | {f"{name}_MatMul" for name in raised})

    def quantise(target: Path, reduce_range: bool) -> None:
        quantization.quantize_dynamic(
            source,
            target,
            per_channel=True,
            reduce_range=reduce_range,
            nodes_to_exclude=kept_float,
            use_external_data_format=is_large,
            extra_options={"EnableSubgraph": True},
        )

    return quantise


def report_weights(converted: Path, network: Network) -> None:
    graph = onnx.load(converted, load_external_data=False).graph
    print_share(graphs.weights(graph))
    if QUANTISING_OPERATORS.isdisjoint(node.op_type for node in graphs.all_nodes(graph)) and not network.raised("fp32"):
        sys.exit("error: ONNX Runtime can quantise no operator of this model")


def report_layers(out: Path, network: Network, precision: str, is_dynamic: bool) -> None:
    """Lists and checks the files as they are once loaded, since loading can undo an override."""
    files = [MODEL, SEVEN_BIT_MODEL] if network.overrides else [MODEL]
    with explained(f"the {precision} model does not load"):
        loaded = [listing.as_loaded(out / name) for name in files]
    listings = [listing.operators(graph, network) for graph in loaded]
    for operators in listings:
        listing.check(operators, network)
    # An operator without an integer kernel has its tensors rounded all the same, until it is raised.
    for operator, is_rounded in zip(listings[0], listing.between_roundings(loaded[0]), strict=True):
        if is_rounded and operator.op in ALL_OPERATORS and operator.op not in WITH_WEIGHTS:
            operator.precision = "int8"
    listing.write(out, network, listings[0], listing.rounding(out / MODEL, network, is_dynamic))


def to_int8(source: Path, out: Path, precision: str, samples: Samples | None, method: str, is_large: bool) -> None:
    """Without samples, activations are scaled as the model runs."""
    network = Network()
    print(f"activations: {'dynamic' if samples is None else 'static'}")
    with explained(f"ONNX Runtime cannot make the model {precision}"):
        if samples is None:
            quantise = dynamic_quantiser(source, network, is_large)
        else:
            quantise = static_quantiser(source, network, samples, method, is_large)
        (out / SEVEN_BIT_MODEL).parent.mkdir()
        quantise(out / MODEL, False)
        quantise(out / SEVEN_BIT_MODEL, True)
        report_weights(out / MODEL, network)
    report_layers(out, network, precision, samples is None)


def to_fp16(source: Path, out: Path, is_large: bool) -> None:
    with explained("ONNX Runtime cannot make the model fp16"):
        halved = convert_float_to_float16(str(source), keep_io_types=True)
        ONNXModel(halved).save_model_to_file(str(out / MODEL), is_large)
    with explained("the fp16 model does not load"):
        onnxruntime.InferenceSession(out / MODEL, providers=["CPUExecutionProvider"])


def main() -> None:
    folder, out, precision, activations, method, *calibration = sys.argv[1:]
    if activations not in ACTIVATIONS:
        sys.exit(f"error: the option `activations` is {' or '.join(ACTIVATIONS)}, not `{activations}`")
    # The quantiser advises a preprocessing that `simplified` does.
    logging.disable(logging.WARNING)
    with explained("ONNX Runtime cannot prepare the model"):
        source = simplified(Path(folder, MODEL), 0 if precision == "fp16" else PER_CHANNEL_OPSET)
    is_large = sum(file.stat().st_size for file in source.parent.iterdir()) > MAX_SINGLE_FILE
    if precision == "fp16":
        to_fp16(source, Path(out), is_large)
    else:
        is_static = precision == "int8" and activations == "static"
        to_int8(source, Path(out), precision, Samples(calibration[0]) if is_static else None, method, is_large)


if __name__ == "__main__":
    main()
