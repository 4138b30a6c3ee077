"""Stands in for the K230's `nncaseruntime`. It computes the model `hues`, and logs each call to $KPU_LOG."""

import os

import numpy as np

HUES = np.array([[-1, -1, 1], [-1, 1, 1], [-1, 1, -1], [1, -1, 1], [1, -1, -1], [1, 1, -1]], np.float32)


def log(event):
    with open(os.environ["KPU_LOG"], "a") as file:
        print(event, file=file)


class RuntimeTensor:
    @staticmethod
    def from_numpy(values):
        log("copy in")
        tensor = RuntimeTensor()
        tensor.values = values.copy()
        return tensor

    def to_numpy(self):
        log("copy out")
        return self.values.copy()


class Interpreter:
    outputs_size = 1

    def load_model(self, code):
        self.output = RuntimeTensor()

    def set_input_tensor(self, index, tensor):
        assert tensor.values.dtype == np.uint8
        self.input = tensor

    def run(self):
        log("run")
        self.output.values = (self.input.values.mean((2, 3), np.float32) - 128) / 64 @ HUES.T

    def get_output_tensor(self, index):
        return self.output
