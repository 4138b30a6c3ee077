"""analyse.py OUT: writes hb_mapper's own figures for each layer, after a conversion that kept its calibration data."""

from __future__ import annotations

import json
import sys
from dataclasses import replace
from pathlib import Path

from horizon_nn.quantizer.debugger import get_sensitivity_of_nodes
from listing import WORK, MappedNetwork, operators

MAX_SAMPLES = 8


def main() -> None:
    network = MappedNetwork()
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
    network.write(sys.argv[1], [operator for operator in found if not operator.is_added])


if __name__ == "__main__":
    main()
