"""analyse.py MODEL CALIBRATION CONVERTED OUT OPTION...: nncase's own figures for each layer, from `quant_error.csv`."""

import json
import sys
from pathlib import Path

from compiler import RANGES, SCHEME_FILE, Options, compiled, with_computed_weights
from interchange import Samples
from layers import LAYERS_FILE, Network, Operator

NOTE = "nncase's cosines are for the first five calibration samples."
NO_FIGURES = "nncase has no figures for a model with layers in fp32, or with computed weights."


def main() -> None:
    model, calibration, converted, out, *given = sys.argv[1:]
    network, scheme = Network(), Path(converted, SCHEME_FILE)
    if network.raised("fp32") or with_computed_weights(network):
        return network.write(out, [], notes=[NO_FIGURES])
    edited = str(scheme) if scheme.exists() else ""
    compiled(model, Samples(calibration), Options(*given), Path("dumps"), dump_quant_error=True, quant_scheme=edited)
    lines = Path("dumps", RANGES, "quant_error.csv").read_text().splitlines()[1:]
    cosines = {name: float(cosine) for name, cosine, _ in (line.rsplit(", ", 2) for line in lines)}
    operators = []
    for row in json.loads(Path(converted, LAYERS_FILE).read_bytes())["layers"]:
        if row["is_added"]:
            continue
        nodes = [network.nodes[name] for name in (row["name"], *row["fused"])]
        outputs = [name for node in nodes for name in node.outputs if name in cosines]
        weights = [name for name in nodes[0].inputs[1:2] if name in cosines and name not in network.producers]
        headed = (("cosine of weights", weights), ("cosine so far", outputs))
        figures = {heading: cosines[names[-1]] for heading, names in headed if names}
        operators.append(Operator(row["name"], row["op"], [node.name for node in nodes], figures=figures))
    network.write(out, operators, notes=[NOTE])


if __name__ == "__main__":
    main()
