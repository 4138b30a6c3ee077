"""What the conversion needs to know of a .tflite file: which operators have weights, and how those are stored."""

import math
from typing import Any

import float_tail
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

CODES, TYPES = schema.BuiltinOperator, schema.TensorType
# The inputs of each operator that are weights if they are constant.
WEIGHT_INPUTS = {
    CODES.CONV_2D: [1],
    CODES.CONV_3D: [1],
    CODES.CONV_3D_TRANSPOSE: [1],
    CODES.DEPTHWISE_CONV_2D: [1],
    CODES.TRANSPOSE_CONV: [1],
    CODES.FULLY_CONNECTED: [1],
    CODES.BATCH_MATMUL: [0, 1],
    CODES.EMBEDDING_LOOKUP: [1],
    CODES.GATHER: [0],
    CODES.SVDF: [1, 2],
    CODES.RNN: [1, 2],
    CODES.UNIDIRECTIONAL_SEQUENCE_RNN: [1, 2],
    CODES.LSTM: [*range(1, 9)],
    CODES.UNIDIRECTIONAL_SEQUENCE_LSTM: [*range(1, 9)],
    CODES.BIDIRECTIONAL_SEQUENCE_LSTM: [*range(1, 9), *range(18, 26)],
}
# These hand a constant on in another type or shape.
CARRIERS = {CODES.DEQUANTIZE, CODES.QUANTIZE, CODES.DENSIFY, CODES.CAST, CODES.RESHAPE, CODES.TRANSPOSE}
NARROW_TYPES = {TYPES.INT8, TYPES.UINT8, TYPES.INT4, TYPES.INT2}


def code_of(model: Any, operator: Any) -> int:
    code: int = flatbuffer_utils.get_builtin_code_from_operator_code(model.operatorCodes[operator.opcodeIndex])
    return code


def weights_by_layer(model: Any, graph: Any) -> dict[int, list[Any]]:
    """For each operator with weights, by its index, the tensors that store them."""
    stored = {index: tensor for index, tensor in enumerate(graph.tensors) if is_constant(model, tensor)}
    layers = {}
    for index, operator in enumerate(graph.operators or []):
        code = code_of(model, operator)
        if code in CARRIERS and operator.inputs[0] in stored:
            stored[operator.outputs[0]] = stored[operator.inputs[0]]
        operands = [operator.inputs[place] for place in WEIGHT_INPUTS.get(code, []) if place < len(operator.inputs)]
        weights = [stored[one] for one in operands if one in stored and len(shape_of(stored[one])) > 1]
        if weights:
            layers[index] = weights
    return layers


def is_constant(model: Any, tensor: Any) -> bool:
    buffer = model.buffers[tensor.buffer]
    return bool(buffer.size) or (buffer.data is not None and len(buffer.data) > 0)


def shape_of(tensor: Any) -> list[int]:
    return [] if tensor.shape is None else [int(size) for size in tensor.shape]


def print_quantised_share(model: Any) -> None:
    """The share of the weights' values that are stored in under 16 bits."""
    tensors = {}
    for graph in model.subgraphs:
        for weights in weights_by_layer(model, graph).values():
            tensors.update({tensor.buffer: tensor for tensor in weights})
    total = sum(math.prod(shape_of(tensor)) for tensor in tensors.values())
    narrow = sum(math.prod(shape_of(tensor)) for tensor in tensors.values() if tensor.type in NARROW_TYPES)
    if total:
        print(f"quantised weights: {100 * narrow / total:.1f}%")


def is_transformer(model: Any) -> bool:
    """Whether it has attention, which multiplies two computed tensors, and most of its weights are not convolutions."""
    graph = model.subgraphs[0]
    layers = weights_by_layer(model, graph)
    has_attention = False
    in_convolutions = in_others = 0
    for index, operator in enumerate(graph.operators):
        values = sum(math.prod(shape_of(tensor)) for tensor in layers.get(index, []))
        code = code_of(model, operator)
        if code == CODES.BATCH_MATMUL and values == 0:
            has_attention = True
        elif code in (CODES.CONV_2D, CODES.DEPTHWISE_CONV_2D, CODES.TRANSPOSE_CONV):
            in_convolutions += values
        else:
            in_others += values
    return has_attention and in_others > in_convolutions


def tail_to_keep_in_float(model: Any) -> list[Any]:
    graph = model.subgraphs[0]
    layers = weights_by_layer(model, graph)
    writer = {tensor: index for index, operator in enumerate(graph.operators) for tensor in operator.outputs}
    operators = {}
    for index, operator in enumerate(graph.operators):
        # Integers are shapes and indices, which are concatenated everywhere and never quantised.
        is_float = len(operator.outputs) > 0 and graph.tensors[operator.outputs[0]].type == TYPES.FLOAT32
        is_concatenation = is_float and code_of(model, operator) in (CODES.CONCATENATION, CODES.PACK)
        sources = [writer[tensor] for tensor in operator.inputs if tensor in writer]
        operators[index] = float_tail.Operator(sources, index in layers, is_concatenation)
    tail = float_tail.find(operators, [writer[tensor] for tensor in graph.outputs if tensor in writer])
    return [graph.operators[index] for index in sorted(tail)]
