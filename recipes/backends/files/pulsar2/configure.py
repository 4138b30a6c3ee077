"""configure.py MODEL CALIBRATION OPTIONS_JSON OUT: writes config.json and calibration.tar for `pulsar2 build`."""

from __future__ import annotations

import json
import sys
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from interchange import Samples
from pack_axera import file_name
from PIL import Image


def archive(samples: Samples) -> None:
    """Images have the model's size already, so Pulsar2's own resizing changes nothing."""
    stated = samples.input
    with tarfile.open("calibration.tar", "w") as tar:
        for index, sample in enumerate(samples):
            name = f"{index:06}.png" if stated.is_image else f"{index:06}.npy"
            if stated.is_image:
                pixels = stated.nhwc(sample)[0, ..., :: -1 if stated.color == "bgr" else 1]
                Image.fromarray(pixels[..., 0] if stated.channels == 1 else pixels).save(name)
            else:
                np.save(name, stated.normalised(sample))
            tar.add(name)


def main() -> None:
    model, calibration, given, out = sys.argv[1:]
    samples, options = Samples(calibration), json.loads(given)
    stated = samples.input
    archive(samples)
    data = {"tensor_name": stated.name, "calibration_dataset": "calibration.tar", "calibration_size": len(samples)}
    nodes = [{"layer_name": name, "data_type": node["type"]} for name, node in options["nodes"].items()]
    quant = {"input_configs": [data], "calibration_method": options["method"], "layer_configs": nodes}
    config: dict[str, Any] = {"model_type": "ONNX", "npu_mode": f"NPU{options['cores']}", "quant": quant}
    quant["precision_analysis"] = True
    data["calibration_format"] = "Image" if stated.is_image else "Numpy"
    if stated.is_image:
        data.update(calibration_mean=stated.mean, calibration_std=stated.std)
        color = stated.color.upper()
        tensor = {"tensor_name": stated.name, "tensor_format": color, "tensor_layout": stated.layout.upper()}
        config["input_processors"] = [{**tensor, "src_format": color, "src_dtype": "U8", "src_layout": "NHWC"}]
    Path("config.json").write_text(json.dumps(config, indent=2))
    Path(out, "outputs").write_text("".join(f"{file_name(output.name)}\n" for output in onnx.load(model).graph.output))


if __name__ == "__main__":
    main()
