"""What the conversion needs to know of an OpenVINO model: which operators have weights, and how those are stored."""

import math
from typing import Any

import float_tail

LAYERS = {"Convolution", "GroupConvolution", "ConvolutionBackpropData", "GroupConvolutionBackpropData", "MatMul"}
RECURRENT_LAYERS = {"LSTMSequence", "GRUSequence", "RNNSequence", "LSTMCell", "GRUCell", "RNNCell"}


def sources(node: Any) -> list[Any]:
    return [value.get_node() for value in node.input_values()]


def weights_by_layer(model: Any) -> dict[int, list[Any]]:
    """For each operator with weights, by its instance id, the constants that store them."""
    # For what is computed from constants alone, the largest of those: the others are its scales, shapes and axes.
    stored: dict[int, Any] = {}
    layers: dict[int, list[Any]] = {}
    for node in model.get_ordered_ops():
        key, kind = node.get_instance_id(), node.get_type_name()
        constants = [stored.get(source.get_instance_id()) for source in sources(node)]
        if kind == "Constant":
            stored[key] = node
        elif constants and all(constant is not None for constant in constants):
            stored[key] = max(constants, key=size)
        elif kind in LAYERS or kind in RECURRENT_LAYERS or kind == "Gather":
            operands = constants[:1] if kind == "Gather" else constants[:2] if kind in LAYERS else constants
            weights = [one for one in operands if one is not None and (kind in LAYERS or len(one.shape) > 1)]
            if weights:
                layers[key] = weights
    return layers


def size(constant: Any) -> int:
    return math.prod(constant.shape)


def quantised_share(model: Any) -> float:
    """The share of the weights' values that are stored in under 16 bits."""
    constants = {one.get_instance_id(): one for weights in weights_by_layer(model).values() for one in weights}
    narrow = sum(size(one) for one in constants.values() if one.get_element_type().bitwidth < 16)
    return narrow / max(1, sum(map(size, constants.values())))


def is_transformer(model: Any) -> bool:
    """Whether it has attention, which multiplies two computed tensors, and most of its weights are not convolutions."""
    layers = weights_by_layer(model)
    has_attention = False
    in_convolutions = in_others = 0
    for node in model.get_ordered_ops():
        values = sum(map(size, layers.get(node.get_instance_id(), [])))
        kind = node.get_type_name()
        if kind == "ScaledDotProductAttention" or (kind == "MatMul" and values == 0):
            has_attention = True
        elif "Convolution" in kind:
            in_convolutions += values
        else:
            in_others += values
    return has_attention and in_others > in_convolutions


def tail_to_keep_in_float(model: Any) -> list[Any]:
    layers = weights_by_layer(model)
    nodes = {node.get_instance_id(): node for node in model.get_ordered_ops()}
    operators = {}
    for key, node in nodes.items():
        # Integers are shapes and indices, which are concatenated everywhere and never quantised.
        is_concatenation = node.get_type_name() == "Concat" and node.get_output_element_type(0).is_real()
        before = [source.get_instance_id() for source in sources(node)]
        operators[key] = float_tail.Operator(before, key in layers, is_concatenation)
    tail = float_tail.find(operators, [result.get_instance_id() for result in model.get_results()])
    ends = ("Constant", "Parameter", "Result")
    return [node for key, node in nodes.items() if key in tail and node.get_type_name() not in ends]
