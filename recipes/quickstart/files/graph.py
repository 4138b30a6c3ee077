"""Writes ONNX as opset 11 and IR 7, which every converter takes."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, name: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """Adds a node whose output has the node's name. An array among the inputs becomes a constant."""
        names = [given if isinstance(given, str) else f"{name}.{index}" for index, given in enumerate(inputs)]
        for given, constant in zip(inputs, names, strict=True):
            if not isinstance(given, str):
                array = given.astype(np.float32 if given.dtype.kind == "f" else np.int64)
                self.constants.append(numpy_helper.from_array(array, constant))
        self.nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def save(self, path: str, input_shape: list[int], output_shape: list[int]) -> None:
        """The input is named `image`, and the last node gives the output."""
        ends = [("image", input_shape), (self.nodes[-1].name, output_shape)]
        first, last = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name, shape in ends)
        graph = helper.make_graph(self.nodes, "network", first, last, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=7)
        onnx.checker.check_model(model, full_check=True)
        onnx.save(model, path)
