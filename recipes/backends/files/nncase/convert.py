"""convert.py MODEL CALIBRATION OUT OPTIONS_JSON: compiles a .kmodel for the K230's KPU."""

import json
import sys
from pathlib import Path

import _nncase
import nncase
from interchange import Samples
from kmodel import as_input


def main() -> None:
    model, calibration, out, given = sys.argv[1:]
    samples, options = Samples(calibration), json.loads(given)
    stated = samples.input
    print(f"compiler: nncase {_nncase.__version__}", flush=True)
    settings = nncase.CompileOptions()
    settings.target, settings.dump_dir = "k230", "dump"
    if stated.is_image:
        settings.preprocess, settings.swapRB = True, False
        settings.input_type, settings.input_range, settings.input_shape = "uint8", [0, 255], stated.shape
        settings.mean, settings.std = stated.mean, stated.std
        settings.input_layout = settings.model_layout = stated.layout.upper()
    compiler = nncase.Compiler(settings)
    compiler.import_onnx(Path(model).read_bytes(), nncase.ImportOptions())
    quantisation = nncase.PTQTensorOptions()
    quantisation.samples_count, quantisation.calibrate_method = len(samples), options["method"]
    quantisation.quant_type, quantisation.w_quant_type = options["activations"], options["weights"]
    quantisation.set_tensor_data([[as_input(stated, sample) for sample in samples]])
    compiler.use_ptq(quantisation)
    compiler.compile()
    code = compiler.gencode_tobytes()
    if b"k230".ljust(16, b"\0") not in code:
        sys.exit("error: the .kmodel has no KPU code: nncase left it all on the CPU, as it does with dynamic shapes")
    Path(out, "model.kmodel").write_bytes(code)


if __name__ == "__main__":
    main()
