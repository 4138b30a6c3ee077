"""attention.py OUT: a stem and one attention block in the manner of YOLO11's, with random weights.

It recognises nothing. It shows where a compiler puts a Softmax in the middle of a network.
"""

import sys

import numpy as np
from graph import Graph

SIDE, CHANNELS, HEADS, KEY, VALUE = 8, 64, 2, 16, 32


def main() -> None:
    generator, graph = np.random.RandomState(0), Graph()

    def conv(name: str, x: str, inputs: int, outputs: int, side: int = 1, stride: int = 1, group: int = 1) -> str:
        kernel = generator.standard_normal((outputs, inputs // group, side, side)) / side * (group / inputs) ** 0.5
        shape = {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [side // 2] * 4, "group": group}
        return graph.add("Conv", name, x, kernel, np.zeros(outputs), **shape)

    def attention(operator: str, name: str, *inputs: str, **attributes: object) -> str:
        return graph.add(operator, f"/attn/{name}", *inputs, **attributes)

    x = "image"
    for index, (inputs, outputs) in enumerate([(3, 16), (16, 32), (32, CHANNELS)]):
        x = graph.add("Relu", f"/stem/{index}/Relu", conv(f"/stem/{index}/Conv", x, inputs, outputs, 3, 2))
    width, image = 2 * KEY + VALUE, np.array([1, CHANNELS, SIDE, SIDE])
    joined = conv("/attn/qkv", x, CHANNELS, HEADS * width)
    joined = graph.add("Reshape", "/attn/heads", joined, np.array([1, HEADS, width, SIDE * SIDE]))
    query, key, value = (
        graph.add("Slice", f"/attn/{name}", joined, np.array([start]), np.array([end]), np.array([2]))
        for name, start, end in [("query", 0, KEY), ("key", KEY, 2 * KEY), ("value", 2 * KEY, width)]
    )
    scores = attention("MatMul", "scores", attention("Transpose", "tokens", query, perm=[0, 1, 3, 2]), key)
    weights = attention("Softmax", "Softmax", graph.add("Mul", "/attn/scale", scores, np.array(KEY**-0.5)), axis=-1)
    mixed = attention("MatMul", "mix", value, attention("Transpose", "weights", weights, perm=[0, 1, 3, 2]))
    value_image = graph.add("Reshape", "/attn/value_image", value, image)
    position = conv("/attn/position", value_image, CHANNELS, CHANNELS, 3, group=CHANNELS)
    mixed = attention("Add", "sum", graph.add("Reshape", "/attn/mix_image", mixed, image), position)
    conv("/head/Conv", attention("Add", "residual", x, conv("/attn/project", mixed, CHANNELS, CHANNELS)), CHANNELS, 16)
    graph.save(sys.argv[1], [1, 3, 8 * SIDE, 8 * SIDE], [1, 16, SIDE, SIDE])


if __name__ == "__main__":
    main()
