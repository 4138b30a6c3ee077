"""Rounds weights and tensors to 8 bits and back, as a conversion says that it does."""

import numpy as np
from interchange import Array
from layers import Rounding
from onnx import NodeProto


def rounded(values: Array, low: Array, high: Array, bits: int, is_symmetric: bool) -> Array:
    """Zero is always one of the steps."""
    low, high = np.minimum(low, 0), np.maximum(high, 0)
    steps = 2**bits - 1
    if is_symmetric:
        high = np.maximum(high, -low)
        low = -high
        steps -= 1
    step = np.where(high > low, (high - low) / steps, 1).astype(np.float32)
    first = np.round(low / step)
    return np.asarray(np.clip(np.round(values / step), first, first + steps) * step, values.dtype)


def tensor(values: Array, limits: list[float], rounding: Rounding) -> Array:
    low, high = extremes(values) if rounding.is_dynamic else limits
    return rounded(values, np.asarray(low), np.asarray(high), 8, rounding.has_symmetric_activations)


def extremes(values: Array) -> list[float]:
    finite = values[np.isfinite(values)]
    return [float(finite.min(initial=0)), float(finite.max(initial=0))]


def channel_axis(node: NodeProto, position: int, rank: int) -> int | None:
    """The axis of a node's weights that has its output channels, if it has any."""
    if position != 1 or rank < 2:
        return None
    if node.op_type == "Gemm":
        return 0 if any(one.name == "transB" and one.i for one in node.attribute) else 1
    return {"Conv": 0, "ConvTranspose": 1, "MatMul": rank - 1}.get(node.op_type)


def weights(values: Array, axis: int | None, rounding: Rounding) -> Array:
    others = tuple(one for one in range(values.ndim) if one != axis or not rounding.is_per_channel)
    low, high = values.min(others, keepdims=True), values.max(others, keepdims=True)
    high = np.maximum(high, rounding.min_channel_range * np.abs(values).max())
    return rounded(values, low, high, rounding.weight_bits, rounding.has_symmetric_weights)
