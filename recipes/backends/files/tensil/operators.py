"""ONNX's operators, from opset 7 on, in the forms that Tensil computes rightly.

Its compiler ignores many attributes, and has no default for others. Each function here states what the compiler wants,
folds what it would ignore into the weights, and raises `Unsupported` for the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from interchange import Array
from program import Program, Unsupported, Value

FLOAT_MAX = float(np.finfo(np.float32).max)


@dataclass
class Node:
    operator: str
    # A Value, an array, or None for an optional input that is left out.
    inputs: list[Any]
    attributes: dict[str, Any]

    def value(self) -> Value:
        if not isinstance(self.inputs[0], Value):
            raise Unsupported("its first input is a constant")
        return self.inputs[0]

    def constant(self, index: int, default: Any = None) -> Any:
        given = self.inputs[index] if index < len(self.inputs) else None
        if isinstance(given, Value):
            raise Unsupported(f"its input {index + 1} is not a constant")
        return default if given is None else given


def pads_of(node: Node, sizes: tuple[int, ...], kernel: list[int], strides: list[int]) -> list[int]:
    """Top, left, bottom and right. Tensil's own `auto_pad` is right only for a stride of 1."""
    mode = node.attributes.get("auto_pad", b"NOTSET")
    if mode in (b"NOTSET", b"VALID"):
        return list(node.attributes.get("pads", [0] * 4))
    before, after = [], []
    for size, window, stride in zip(sizes, kernel, strides, strict=True):
        total = max(0, (math.ceil(size / stride) - 1) * stride + window - size)
        before.append(total // 2 if mode == b"SAME_UPPER" else total - total // 2)
        after.append(total - before[-1])
    return before + after


def windows(sizes: tuple[int, ...], kernel: list[int], strides: list[int], pads: list[int]) -> list[int]:
    return [(sizes[axis] + pads[axis] + pads[axis + 2] - kernel[axis]) // strides[axis] + 1 for axis in (0, 1)]


def conv(program: Program, node: Node) -> Value:
    """Dilations and groups become zeros in the kernel: Tensil ignores the first, and takes only some of the second."""
    _, channels, *sizes = node.value().map_shape()
    weights, bias = node.constant(1), node.constant(2)
    down, across = node.attributes.get("dilations", [1, 1])
    kernel = [(weights.shape[2] - 1) * down + 1, (weights.shape[3] - 1) * across + 1]
    dense = np.zeros((len(weights), channels, *kernel), np.float32)
    per_group = len(weights) // node.attributes.get("group", 1)
    for output, filters in enumerate(weights):
        first = output // per_group * len(filters)
        dense[output, first : first + len(filters), ::down, ::across] = filters
    strides = node.attributes.get("strides", [1, 1])
    pads = pads_of(node, tuple(sizes), kernel, strides)
    inputs: list[str | Array] = [node.value().name, dense] if bias is None else [node.value().name, dense, bias]
    stored = (1, len(weights), *windows(tuple(sizes), kernel, strides, pads))
    return program.add_plain("Conv", inputs, stored, kernel_shape=kernel, strides=strides, pads=pads)


def dense_layer(program: Program, node: Node) -> Value:
    """Gemm and MatMul. The rows of the weights are put in the order in which the inputs lie in memory."""
    value, weights = node.value(), node.constant(1)
    if node.attributes.get("transB"):
        weights = weights.T
    if node.attributes.get("transA") or weights.ndim != 2 or len(weights) != value.places.size:
        raise Unsupported("it is not one row times a matrix")
    ordered = np.empty_like(weights)
    ordered[value.places.ravel()] = weights * node.attributes.get("alpha", 1.0)
    row = value.name
    if value.stored[2:] == (1, 1):
        # Flatten gives no valid addresses for one pixel of fewer channels than the array is wide.
        row = program.add("Squeeze", [row], axes=[2, 3])
    elif len(value.stored) == 4:
        row = program.add("Flatten", [row], axis=1)
    stored = (1, weights.shape[1])
    bias = np.broadcast_to(node.constant(2, 0.0), stored)[0] * node.attributes.get("beta", 1.0)
    result = program.add_plain("Gemm", [row, ordered, bias], stored)
    return replace(result, places=result.places.reshape(*value.places.shape[:-1], -1))


def padded(program: Program, value: Value, pads: list[int]) -> Value:
    if not any(pads):
        return value
    _, channels, height, width = value.map_shape()
    top, left, bottom, right = pads
    stored = (1, channels, top + height + bottom, left + width + right)
    result = program.add_plain("Pad", [value.name], stored, pads=[0, 0, top, left, 0, 0, bottom, right])
    return replace(result, is_never_negative=value.is_never_negative)


def pad(program: Program, node: Node) -> Value:
    """Tensil accepts the modes `edge` and `reflect`, and any value, and pads with zeros all the same."""
    node.value().map_shape()
    if node.attributes.get("mode", b"constant") != b"constant" or node.constant(2, node.attributes.get("value", 0)):
        raise Unsupported("Tensil pads only with zeros")
    pads = np.zeros((2, 4), np.int64)
    pads[:, node.constant(3, [0, 1, 2, 3])] = np.reshape(node.constant(1, node.attributes.get("pads")), (2, -1))
    if pads[:, :2].any() or pads.min() < 0:
        raise Unsupported("Tensil only adds to the height and the width")
    return padded(program, node.value(), pads[:, 2:].ravel().tolist())


def pool(program: Program, node: Node) -> Value:
    """Tensil ignores `pads`, `ceil_mode` and `dilations`, and divides an average by the strides, not by the kernel."""
    value = node.value()
    _, channels, *sizes = value.map_shape()
    kernel, strides = node.attributes["kernel_shape"], node.attributes.get("strides", [1, 1])
    if node.attributes.get("dilations", [1, 1]) != [1, 1]:
        raise Unsupported("Tensil has no dilated pooling")
    pads = pads_of(node, tuple(sizes), kernel, strides)
    overhang = [0, 0]
    if node.attributes.get("ceil_mode"):
        for axis in (0, 1):
            span = sizes[axis] + pads[axis] + pads[axis + 2] - kernel[axis]
            last_start = math.ceil(span / strides[axis]) * strides[axis]
            if last_start < sizes[axis] + pads[axis]:
                overhang[axis] = last_start - span
    pads = [pads[0], pads[1], pads[2] + overhang[0], pads[3] + overhang[1]]
    counts = windows(tuple(sizes), kernel, strides, pads)
    if node.operator == "MaxPool":
        if any(pads) and not value.is_never_negative:
            raise Unsupported("Tensil pads with zeros, which is right for a maximum only after a Relu")
    else:
        if any(overhang) or (any(pads) and not node.attributes.get("count_include_pad")):
            raise Unsupported("Tensil cannot leave padding out of an average")
        strides = [kernel[axis] if counts[axis] == 1 else strides[axis] for axis in (0, 1)]
        if strides != kernel:
            raise Unsupported("Tensil averages rightly only where the strides are the kernel's sizes")
    source = padded(program, value, pads).name
    result = program.add_plain(node.operator, [source], (1, channels, *counts), kernel_shape=kernel, strides=strides)
    return replace(result, is_never_negative=value.is_never_negative)


def global_average(program: Program, node: Node) -> Value:
    channels = node.value().map_shape()[1]
    return program.add_plain("GlobalAveragePool", [node.value().name], (1, channels, 1, 1))


def reduce_mean(program: Program, node: Node) -> Value:
    axes = node.constant(1, node.attributes.get("axes", []))
    if sorted(axis % 4 for axis in axes) != [2, 3]:
        raise Unsupported("Tensil averages only over the height and the width")
    result = global_average(program, node)
    return result if node.attributes.get("keepdims", 1) else replace(result, places=result.places.reshape(1, -1))


def each_value(program: Program, operator: str, value: Value, *others: str | Array, **attributes: Any) -> Value:
    """An operator that leaves every value in its place."""
    return Value(program.add(operator, [value.name, *others], **attributes), value.stored, value.places)


def relu(program: Program, node: Node) -> Value:
    return replace(each_value(program, "Relu", node.value()), is_never_negative=True)


def leaky_relu(program: Program, node: Node) -> Value:
    alpha = node.attributes.get("alpha", 0.01)
    if alpha > 1:
        raise Unsupported("Tensil takes the larger of x and alpha * x, which is wrong for an alpha over 1")
    return each_value(program, "LeakyRelu", node.value(), alpha=alpha)


def clip(program: Program, node: Node) -> Value:
    least = np.asarray(node.constant(1, node.attributes.get("min", -FLOAT_MAX))).item()
    most = np.asarray(node.constant(2, node.attributes.get("max", FLOAT_MAX))).item()
    return replace(each_value(program, "Clip", node.value(), min=least, max=most), is_never_negative=least >= 0)


def arithmetic(program: Program, node: Node) -> Value:
    """Add, Sub, Mul and Div. Tensil takes a constant only as the second input, and divides nothing."""
    first, second = node.inputs
    if node.operator == "Div":
        return each_value(program, "Mul", node.value(), node.value().fitted(1 / node.constant(1)))
    if isinstance(first, Value) and isinstance(second, Value):
        if first.stored != second.stored or not np.array_equal(first.places, second.places):
            raise Unsupported("its inputs differ in shape, or in how they were reshaped or transposed")
        return each_value(program, node.operator, first, second.name)
    if isinstance(first, Value):
        return each_value(program, node.operator, first, first.fitted(second))
    if node.operator == "Sub":
        second = each_value(program, "Mul", second, second.fitted(np.array(-1.0)))
    return each_value(program, "Mul" if node.operator == "Mul" else "Add", second, second.fitted(first))


def batch_normalisation(program: Program, node: Node) -> Value:
    value = node.value()
    scale, offset, mean, variance = (node.constant(index) for index in range(1, 5))
    epsilon = node.attributes.get("epsilon", 1e-5)
    if value.places.ndim != 2:
        value.map_shape()
        return each_value(program, "BatchNormalization", value, scale, offset, mean, variance, epsilon=epsilon)
    factor = scale / np.sqrt(variance + epsilon)
    scaled = each_value(program, "Mul", value, value.fitted(factor))
    return each_value(program, "Add", scaled, value.fitted(offset - mean * factor))


def concat(program: Program, node: Node) -> Value:
    if node.attributes["axis"] not in (1, -3) or not all(isinstance(part, Value) for part in node.inputs):
        raise Unsupported("Tensil joins only the channels of maps")
    if len(node.inputs) == 1:
        return node.value()
    shapes = [part.map_shape() for part in node.inputs]
    stored = (1, sum(shape[1] for shape in shapes), *shapes[0][2:])
    result = program.add_plain("Concat", [part.name for part in node.inputs], stored, axis=1)
    return replace(result, is_never_negative=all(part.is_never_negative for part in node.inputs))


def resize(program: Program, node: Node) -> Value:
    """Tensil interpolates between the pixels' centres, which ONNX does only from opset 11, where Resize has 3 inputs."""
    _, channels, height, width = node.value().map_shape()
    is_centred = node.attributes.get("coordinate_transformation_mode", b"half_pixel") == b"half_pixel"
    is_linear = node.attributes.get("mode") == b"linear" and not node.attributes.get("antialias")
    if len(node.inputs) < 3 or not is_centred or not is_linear or "axes" in node.attributes:
        raise Unsupported("Tensil resizes only with the mode `linear` and the coordinates `half_pixel`")
    sizes = node.constant(3)
    scales = node.constant(2) if sizes is None else sizes / [1, channels, height, width]
    if (scales[:2] != 1).any() or (scales % 1).any():
        raise Unsupported("Tensil only enlarges the height and the width, by whole factors")
    stored = (1, channels, int(height * scales[2]), int(width * scales[3]))
    return program.add_plain("Resize", [node.value().name, scales], stored, mode="linear")


OPERATORS: dict[str, Callable[[Program, Node], Value]] = {
    "Add": arithmetic,
    "AveragePool": pool,
    "BatchNormalization": batch_normalisation,
    "Clip": clip,
    "Concat": concat,
    "Conv": conv,
    "Div": arithmetic,
    "Gemm": dense_layer,
    "GlobalAveragePool": global_average,
    "LeakyRelu": leaky_relu,
    "MatMul": dense_layer,
    "MaxPool": pool,
    "Mul": arithmetic,
    "Pad": pad,
    "ReduceMean": reduce_mean,
    "Relu": relu,
    "Resize": resize,
    "Sub": arithmetic,
}
