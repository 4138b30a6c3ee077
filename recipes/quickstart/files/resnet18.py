"""resnet18.py WEIGHTS OUT: writes timm's ResNet-18 as ONNX, with each batch norm folded into its convolution."""

import sys

import numpy as np
from graph import Graph
from safetensors.numpy import load_file


def main() -> None:
    weights, graph = load_file(sys.argv[1]), Graph()

    def conv(x: str, name: str, norm: str, stride: int) -> str:
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        kernel = weights[f"{name}.weight"] * scale[:, None, None, None]
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        side = kernel.shape[-1]
        shape = {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [side // 2] * 4}
        return graph.add("Conv", name, x, kernel, bias, **shape)

    x = graph.add("Relu", "relu", conv("image", "conv1", "bn1", 2))
    x = graph.add("MaxPool", "pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{index}" for layer in range(1, 5) for index in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = graph.add("Relu", f"{block}.relu1", conv(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        y = conv(y, f"{block}.conv2", f"{block}.bn2", 1)
        shortcut = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = graph.add("Relu", f"{block}.relu2", graph.add("Add", f"{block}.add", y, shortcut))
    x = graph.add("Flatten", "flatten", graph.add("GlobalAveragePool", "average", x))
    graph.add("Gemm", "logits", x, weights["fc.weight"], weights["fc.bias"], transB=1)
    graph.save(sys.argv[2], [1, 3, 224, 224], [1, 1000])


if __name__ == "__main__":
    main()
