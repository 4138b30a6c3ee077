"""Finds the files that LiteRT's C API, and so the native runner, may not take."""

from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

# An empty file beside such a model, for `start.sh`.
NEEDS_PYTHON = "needs-python"


def has_memory(interpreter: Any, output: dict[str, Any]) -> bool:
    """An output whose size is known only during a run has none before."""
    try:
        interpreter.get_tensor(output["index"])
    except ValueError:
        return False
    return True


def keeps_state(path: Path) -> bool:
    """A recurrent layer does, in a tensor that is marked as a variable."""
    model = schema.Model.GetRootAs(np.memmap(path, mode="r"))
    graphs = map(model.Subgraphs, range(model.SubgraphsLength()))
    return any(graph.Tensors(index).IsVariable() for graph in graphs for index in range(graph.TensorsLength()))


def mark_if_unfit(folder: str | Path, interpreter: Any) -> None:
    """The interpreter has its tensors allocated for the model's inputs, and has not run."""
    has_fixed_sizes = all(has_memory(interpreter, output) for output in interpreter.get_output_details())
    if keeps_state(Path(folder, "model.tflite")) or not has_fixed_sizes:
        Path(folder, NEEDS_PYTHON).touch()
