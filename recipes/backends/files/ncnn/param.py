"""A layer's line in ncnn's `model.param`."""

from dataclasses import dataclass

# The layers whose input is calibrated, with the keys of how many weight scales and how many weights they have.
CALIBRATED = {"Convolution": ("0", "6"), "ConvolutionDepthWise": ("7", "6"), "InnerProduct": ("0", "2")}


@dataclass
class Layer:
    line: str

    def __post_init__(self) -> None:
        self.kind, self.name, inputs, outputs, *rest = self.line.split()
        ends = int(inputs) + int(outputs)
        self.inputs, self.outputs = rest[: int(inputs)], rest[int(inputs) : ends]
        self.params = dict(param.split("=", 1) for param in rest[ends:])

    def number(self, key: str, default: int = 0) -> int:
        return int(self.params.get(key, default))

    @property
    def is_calibrated(self) -> bool:
        # A second input carries weights that are computed at run time.
        return self.kind in CALIBRATED and len(self.inputs) == 1
