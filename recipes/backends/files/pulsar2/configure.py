"""configure.py MODEL CALIBRATION METHOD CORES OUT: writes what `pulsar2 build` reads.

Those are config.json, calibration.tar and model.onnx.
"""

from __future__ import annotations

import json
import sys
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from interchange import Samples
from layers import Network
from pack_axera import file_name
from PIL import Image

DATA_TYPES = {"int8": "U8", "int16": "U16"}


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


def name_nodes(model: Any, path: str) -> None:
    """Pulsar2 takes overrides by name, so a nameless node gets its first output's."""
    if Network().name_nodes(model.graph.node):
        onnx.save(model, "model.onnx")
    else:
        Path("model.onnx").symlink_to(Path(path).resolve())


def layer_configs() -> list[dict[str, str]]:
    configs = []
    for name, override in Network().overrides.items():
        if data_type := DATA_TYPES.get(override.get("precision", "")) or override.get("type"):
            configs.append({"layer_name": name, "data_type": data_type})
    return configs


def main() -> None:
    path, calibration, method, cores, out = sys.argv[1:]
    samples, model = Samples(calibration), onnx.load(path)
    name_nodes(model, path)
    stated = samples.input
    archive(samples)
    data = {"tensor_name": stated.name, "calibration_dataset": "calibration.tar", "calibration_size": len(samples)}
    quant: dict[str, Any] = {"input_configs": [data], "calibration_method": method}
    quant["layer_configs"] = layer_configs()
    config: dict[str, Any] = {"model_type": "ONNX", "npu_mode": f"NPU{cores}", "quant": quant}
    quant["precision_analysis"] = True
    data["calibration_format"] = "Image" if stated.is_image else "Numpy"
    if stated.is_image:
        data.update(calibration_mean=stated.mean, calibration_std=stated.std)
        color = stated.color.upper()
        tensor = {"tensor_name": stated.name, "tensor_format": color, "tensor_layout": stated.layout.upper()}
        config["input_processors"] = [{**tensor, "src_format": color, "src_dtype": "U8", "src_layout": "NHWC"}]
    Path("config.json").write_text(json.dumps(config, indent=2))
    Path(out, "outputs").write_text("".join(f"{file_name(output.name)}\n" for output in model.graph.output))


if __name__ == "__main__":
    main()
