"""Reads the events of LiteRT's profiler, and finds the file's operator behind each.

LiteRT's own kernels give their operator's index. XNNPACK's give only their kind, and it adds and drops some, so they
are lined up with the operators that it took.
"""

import re
import statistics
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path
from typing import Any

# Of `LiteRtProfilerEventType`.
OWN_KERNEL, XNNPACK_KERNEL = "2", "8"
WARMUP = 3
# XNNPACK runs each of these as one kernel, of whichever kind suits its sizes.
LAYER = "layer"
LAYER_OPERATORS = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL"}
LAYER_KERNELS = {"Convolution", "Deconvolution", "Fully Connected", "Dynamic Fully Connected", "Batch Matrix Multiply"}
# Where XNNPACK's name is not the operator's own.
KERNELS = {
    "AVERAGE_POOL_2D": "Average Pooling",
    "DIV": "Divide",
    "LOGISTIC": "Sigmoid",
    "MAX_POOL_2D": "Max Pooling",
    "MUL": "Multiply",
    "PAD": "Constant Pad",
    "RSQRT": "Reciprocal Square Root",
    "SQRT": "Square Root",
    "STRIDED_SLICE": "Slice",
    "SUB": "Subtract",
    **dict.fromkeys(["CONCATENATION", "SPLIT"], "Copy"),
    **dict.fromkeys(["QUANTIZE", "DEQUANTIZE"], "Convert"),
    **dict.fromkeys(["RELU", "RELU6", "RELU_N1_TO_1"], "Clamp"),
    **dict.fromkeys(["RESHAPE", "EXPAND_DIMS", "SQUEEZE"], "Static Reshape"),
}


@dataclass
class Kernel:
    kind: str
    is_xnnpacks: bool
    ms: float
    # Its place in the file's main graph.
    operator: int | None


def read(path: Path) -> list[Kernel]:
    """Those of the main graph, whose times include the bodies of loops."""
    runs = []
    for run in path.read_text().split("\n\n")[WARMUP:-1]:
        events = (line.split("\t", 4) for line in run.splitlines())
        runs.append([one for one in events if one[0] in (OWN_KERNEL, XNNPACK_KERNEL) and one[1] == "0"])
    kernels = []
    for same in zip(*runs, strict=True):
        source, _, index, _, tag = same[0]
        ms = statistics.median(int(event[3]) for event in same) / 1000
        is_xnnpacks = source == XNNPACK_KERNEL
        kernels.append(Kernel(tag.split(" (")[0], is_xnnpacks, ms, None if is_xnnpacks else int(index)))
    return kernels


def comparable(kind: str) -> str:
    if kind in LAYER_OPERATORS | LAYER_KERNELS:
        return LAYER
    return re.sub("[^a-z]", "", KERNELS.get(kind, kind).lower())


def line_up(kernels: list[Kernel], operators: dict[int, str]) -> None:
    """Layers go one to one, and what lies between two by its kinds. If the layers do not, nothing is certain."""
    places = list(operators)
    ran, listed = [comparable(one.kind) for one in kernels], [comparable(kind) for kind in operators.values()]
    if ran.count(LAYER) != listed.count(LAYER):
        return
    for kinds in (ran, listed):
        layers = 0
        for index, kind in enumerate(kinds):
            layers += kind == LAYER
            kinds[index] = f"{kind} {layers}"
    for start, listed_start, size in SequenceMatcher(None, ran, listed, autojunk=False).get_matching_blocks():
        for offset in range(size):
            kernels[start + offset].operator = places[listed_start + offset]


def find_operators(kernels: list[Kernel], operators: list[Any], kinds: list[str]) -> None:
    """Each time that XNNPACK has its turn, it runs all of its operators whose inputs are there, in the file's order."""
    waiting = dict(enumerate(operators))
    own = {kernel.operator for kernel in kernels}
    for is_xnnpacks, turn in groupby(kernels, lambda kernel: kernel.is_xnnpacks):
        if not is_xnnpacks:
            ran = {kernel.operator for kernel in turn}
            waiting = {index: operator for index, operator in waiting.items() if index not in ran}
            continue
        missing: set[int] = set()
        ready = {}
        for index, operator in list(waiting.items()):
            if index in own or not missing.isdisjoint(operator.inputs):
                missing.update(operator.outputs)
            else:
                ready[index] = kinds[index]
                del waiting[index]
        line_up(list(turn), ready)
