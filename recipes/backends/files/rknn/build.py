"""build.py MODEL INPUT_JSON OPTIONS_JSON OUT [--calibration FOLDER] [--simulate SAMPLES]: builds a .rknn, or runs it.

Rockchip's simulator cannot load a saved model, so simulating builds it again in the same process.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from interchange import Array, Input, Samples, write_outputs
from rknn.api import RKNN


def must(what: str, status: int) -> None:
    """The toolkit reports failure only by its return values."""
    if status != 0:
        raise SystemExit(f"error: rknn's {what} returned {status}")


def calibration_list(folder: str) -> str:
    samples = Samples(folder)
    for index, sample in enumerate(samples):
        np.save(f"sample{index}.npy", sample if samples.input.is_image else samples.input.normalised(sample))
    Path("calibration.txt").write_text("".join(f"sample{index}.npy\n" for index in range(len(samples))))
    return "calibration.txt"


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("model", "input", "options", "out", "--calibration", "--simulate"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    stated, options = Input(json.loads(arguments.input)), json.loads(arguments.options)
    if stated.is_image and stated.layout != "nchw":
        raise SystemExit("error: rknn-toolkit2 takes an ONNX model's images with the channels first")
    # Only the verbose log says where each operator runs.
    rknn = RKNN(verbose=not arguments.simulate)
    scaling = {"mean_values": [stated.mean], "std_values": [stated.std]} if stated.is_image else {}
    must("config", rknn.config(target_platform=options["target"], quantized_algorithm=options["method"], **scaling))
    must("load_onnx", rknn.load_onnx(model=arguments.model))
    listing = calibration_list(arguments.calibration) if arguments.calibration else None
    must("build", rknn.build(do_quantization=listing is not None, dataset=listing))
    if not arguments.simulate:
        return must("export_rknn", rknn.export_rknn(f"{arguments.out}/model.rknn"))
    must("init_runtime", rknn.init_runtime())

    def run(sample: Array) -> list[Array]:
        given = sample if stated.is_image else stated.normalised(sample)
        outputs: list[Array] = rknn.inference(inputs=[given], data_format=["nchw"])
        must("inference", 0 if outputs else -1)
        return outputs

    write_outputs(arguments.out, map(run, Samples(arguments.simulate)))


if __name__ == "__main__":
    main()
