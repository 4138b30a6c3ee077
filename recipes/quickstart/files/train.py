"""train.py FASHION_MNIST OUT: trains a small CNN with NumPy alone.

A 5x5 convolution of stride 2 and 8 channels, a hidden layer of 32, and 10 classes; Adam, three epochs.
"""

import sys
from pathlib import Path

import numpy as np
from graph import Graph
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[np.float32]
CHANNELS, SIDE, HIDDEN, CLASSES = 8, 12, 32, 10
EPOCHS, BATCH = 3, 100


def gradients(weights: list[Array], images: Array, labels: NDArray[np.uint8]) -> tuple[float, list[Array]]:
    """The cross-entropy, and its gradient for each of `weights`."""
    kernel, kernel_bias, dense, dense_bias, last, last_bias = weights
    patches = sliding_window_view(images, (5, 5), axis=(1, 2))[:, ::2, ::2].reshape(-1, 25)
    features = np.maximum(patches @ kernel + kernel_bias, 0).reshape(len(images), -1)
    hidden = np.maximum(features @ dense + dense_bias, 0)
    logits = hidden @ last + last_bias
    chances = np.exp(logits - logits.max(axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)
    loss = -np.log(chances[np.arange(len(labels)), labels]).mean()
    at_logits = (chances - np.eye(CLASSES, dtype=np.float32)[labels]) / len(labels)
    at_hidden = (at_logits @ last.T) * (hidden > 0)
    at_features = ((at_hidden @ dense.T) * (features > 0)).reshape(-1, CHANNELS)
    layers = [(patches, at_features), (features, at_hidden), (hidden, at_logits)]
    return float(loss), [part for given, error in layers for part in (given.T @ error, error.sum(axis=0))]


def train(images: NDArray[np.uint8], labels: NDArray[np.uint8]) -> list[Array]:
    generator = np.random.RandomState(0)
    weights: list[Array] = []
    for inputs, outputs in [(25, CHANNELS), (SIDE * SIDE * CHANNELS, HIDDEN), (HIDDEN, CLASSES)]:
        weights.append((generator.standard_normal((inputs, outputs)) * (2 / inputs) ** 0.5).astype(np.float32))
        weights.append(np.zeros(outputs, np.float32))
    means, squares = ([np.zeros_like(weight) for weight in weights] for _ in range(2))
    batches = np.concatenate([generator.permutation(len(images)) for _ in range(EPOCHS)]).reshape(-1, BATCH)
    for step, batch in enumerate(batches, 1):
        loss, slopes = gradients(weights, images[batch].astype(np.float32) / 255, labels[batch])
        rate = 0.006 * (1 - step / (len(batches) + 1)) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        for weight, slope, mean, square in zip(weights, slopes, means, squares, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.001 * (slope * slope - square)
            weight -= rate * mean / (np.sqrt(square) + 1e-8)
        if step % 300 == 0:
            print(f"step {step} of {len(batches)}: loss {loss:.3f}", flush=True)
    return weights


def main() -> None:
    images = np.fromfile(Path(sys.argv[1], "train-images-idx3-ubyte"), np.uint8, offset=16).reshape(-1, 28, 28)
    labels = np.fromfile(Path(sys.argv[1], "train-labels-idx1-ubyte"), np.uint8, offset=8)
    kernel, kernel_bias, dense, dense_bias, last, last_bias = train(images, labels)
    # Training flattens the features with the channels last, and ONNX with the channels first.
    dense = dense.reshape(SIDE * SIDE, CHANNELS, HIDDEN).transpose(2, 1, 0).reshape(HIDDEN, -1)
    graph = Graph()
    kernel = kernel.T.reshape(CHANNELS, 1, 5, 5)
    x = graph.add("Conv", "conv", "image", kernel, kernel_bias, kernel_shape=[5, 5], strides=[2, 2], pads=[0] * 4)
    x = graph.add("Flatten", "flatten", graph.add("Relu", "conv_relu", x))
    x = graph.add("Relu", "hidden_relu", graph.add("Gemm", "hidden", x, dense, dense_bias, transB=1))
    graph.add("Gemm", "logits", x, last.T, last_bias, transB=1)
    graph.save(sys.argv[2], [1, 1, 28, 28], [1, CLASSES])


if __name__ == "__main__":
    main()
