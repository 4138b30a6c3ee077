"""analyse.py OUT: writes hb_mapper's own figures for each layer, after a conversion that kept its calibration data."""

from __future__ import annotations

import json
import sys
from dataclasses import replace
from pathlib import Path

from horizon_nn.quantizer.debugger import get_sensitivity_of_nodes
from layers import Network, write_layers
from listing import WORK, layers, operators

MAX_SAMPLES = 8


def main() -> None:
    network = Network()
    table = json.loads((WORK / "model_quant_info.json").read_bytes())
    count = min(MAX_SAMPLES, len(list(Path("calibration").iterdir())))
    calibrated = str(WORK / "model_calibrated_model.onnx")
    sensitivity = get_sensitivity_of_nodes(calibrated, calibrated_data=str(WORK / "calibration_data"), data_num=count)
    found = []
    for operator in operators(network):
        figures = {}
        if (cosine := table.get(operator.name, {}).get("cosine_similarity", "--")) != "--":
            figures["cosine so far"] = float(cosine)
        if operator.name in sensitivity:
            figures["output cosine alone"] = float(sensitivity[operator.name]["cosine-similarity"])
        # This conversion was compiled without optimising, so its times are not the model's.
        found.append(replace(operator, ms=None, is_estimated=False, figures=figures))
    write_layers(sys.argv[1], [row for row in layers(network, found) if row["figures"]])


if __name__ == "__main__":
    main()
