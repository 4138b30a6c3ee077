"""Compiles with nncase, and keeps what it writes on the way: each stage's program, and the quant scheme."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple

import _nncase
import nncase
from interchange import Samples
from kmodel import as_input
from layers import Network

# Below the folder of dumps. nncase exports its scheme only if this exists.
RANGES = "4_TargetIndependentQuantPass/2_AssignRanges"
# In a converted model's folder, if it has overrides.
SCHEME_FILE = "simulator/scheme.json"
WEIGHT_INPUTS = {"Conv": 1, "ConvTranspose": 1, "LSTM": 2}


class Options(NamedTuple):
    method: str
    activations: str
    weights: str


class Compiler(nncase.Compiler):  # type: ignore[misc]
    """It dumps the program after each stage. `dump_ir` does so after each pass, and aborts at a Flatten."""

    def _Compiler__process_compile_options(self, options: Any) -> None:
        super()._Compiler__process_compile_options(options)
        self._compile_options.dump_flags = _nncase.DumpFlags.Compile


def with_computed_weights(network: Network) -> str | None:
    """A layer at which nncase would abort if it took ranges by channel, as it does for a scheme and for its figures."""
    for node in network.nodes.values():
        sources = (network.producers.get(one) for one in node.inputs[1 : 1 + WEIGHT_INPUTS.get(node.op, 0)])
        if any(source and source.op not in ("Constant", "Identity") for source in sources):
            return node.name
    return None


def compiled(model: str, samples: Samples, options: Options, dumps: Path, **more: Any) -> bytes:
    """`more` are further fields of `PTQTensorOptions`."""
    (dumps / RANGES).mkdir(parents=True)
    stated = samples.input
    settings = nncase.CompileOptions()
    settings.target, settings.dump_dir = "k230", str(dumps.resolve())
    if stated.is_image:
        settings.preprocess, settings.swapRB = True, False
        settings.input_type, settings.input_range, settings.input_shape = "uint8", [0, 255], stated.shape
        settings.mean, settings.std = stated.mean, stated.std
        settings.input_layout = settings.model_layout = stated.layout.upper()
    compiler = Compiler(settings)
    compiler.import_onnx(Path(model).read_bytes(), nncase.ImportOptions())
    quantisation = nncase.PTQTensorOptions()
    quantisation.samples_count, quantisation.calibrate_method = len(samples), options.method
    quantisation.quant_type, quantisation.w_quant_type = options.activations, options.weights
    vars(quantisation).update(more)
    quantisation.set_tensor_data([[as_input(stated, sample) for sample in samples]])
    compiler.use_ptq(quantisation)
    compiler.compile()
    code: bytes = compiler.gencode_tobytes()
    return code


def exported_scheme(dumps: Path) -> dict[str, dict[str, Any]]:
    """Each tensor's type and ranges, by its name. A model in which nothing is quantised has none."""
    file = dumps / "QuantScheme.json"
    return {entry["Name"]: entry for entry in json.loads(file.read_bytes())["Outputs"]} if file.exists() else {}
