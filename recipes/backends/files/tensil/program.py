"""A graph for Tensil's compiler, and where each tensor of the user's model lies in the accelerator's memory.

Tensil keeps the channels last, and its Flatten, Reshape and Transpose move no value. So operators that only rearrange a
tensor are left out of this graph: they change the tensor's `places`, and what reads it next is fitted to those.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from interchange import Array
from onnx import TensorProto, helper, numpy_helper

# The compiler reads opsets 9 and 10 only.
OPSET, IR_VERSION = 10, 5


class Unsupported(Exception):
    """Something that Tensil cannot compute, or would compute wrongly without a word."""


def plain_places(stored: tuple[int, ...]) -> Array:
    """The place in memory of each value of a map (1, C, H, W) or a vector (1, N)."""
    channels_last = (1, *stored[2:], stored[1])
    return np.moveaxis(np.arange(math.prod(stored)).reshape(channels_last), -1, 1)


@dataclass(frozen=True)
class Value:
    """A tensor of the user's model that depends on the input."""

    # The tensor of Tensil's graph that holds it, and that one's shape.
    name: str
    stored: tuple[int, ...]
    # In the user's shape: each value's place in memory, not counting the padding of the vectors.
    places: Array
    is_never_negative: bool = False

    def map_shape(self) -> tuple[int, ...]:
        if len(self.stored) != 4 or not np.array_equal(self.places, plain_places(self.stored)):
            raise Unsupported("its input is no map of the shape 1 x C x H x W, or was reshaped or transposed into one")
        return self.stored

    def fitted(self, constant: Array) -> Array:
        """A constant that broadcasts to the user's tensor, as one that goes with the stored tensor."""
        if np.broadcast_shapes(constant.shape, self.places.shape) != self.places.shape:
            raise Unsupported(f"it broadcasts its input of the shape {list(self.places.shape)}")
        in_memory = np.empty(self.places.size, np.float32)
        in_memory[self.places] = constant
        return in_memory[plain_places(self.stored)]


class Program:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, inputs: list[str | Array], **attributes: Any) -> str:
        """Adds a node, and gives its output's name. Tensil tells nodes apart by name, and wants constants as initializers."""
        name = f"{operator}{len(self.nodes)}"
        names = []
        for index, given in enumerate(inputs):
            if isinstance(given, str):
                names.append(given)
            else:
                names.append(f"{name}_{index}")
                self.constants.append(numpy_helper.from_array(given.astype(np.float32), names[-1]))
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def add_plain(self, operator: str, inputs: list[str | Array], stored: tuple[int, ...], **attributes: Any) -> Value:
        return Value(self.add(operator, inputs, **attributes), stored, plain_places(stored))

    def model(self, given: Value, results: list[Value]) -> onnx.ModelProto:
        inputs = [helper.make_tensor_value_info(given.name, TensorProto.FLOAT, given.stored)]
        shapes = {result.name: result.stored for result in results}
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
        graph = helper.make_graph(self.nodes, "network", inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
