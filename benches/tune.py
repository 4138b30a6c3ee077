"""`boardrig tune` beside NNCF's accuracy-aware quantisation: the layers that each raises, and the time that it takes.

Both make an OpenVINO model from the same network and samples, to the same cosine. Both may use every core, and find
their toolchains installed and warm. NNCF is handed its samples prepared, and boardrig prepares its own. The cosines
that are printed come from samples that neither saw. `tune.py CASE...` measures only those cases.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import BOARDRIG, goal

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Case:
    # The arguments of `planted.py`, or None for a trained `model`.
    plants: str | None
    # So many samples are given to both, and as many again are held out.
    samples: int = 64
    cosine: float = 0.99
    network: str = "plant:model.onnx"
    calibration: str = "calibration"
    dataset: str = "samples"
    model: str = ""


CASES = {
    "weights-10": Case("--depth 10 --seed 11 --weights 6 --decoy 2"),
    "activation-16": Case("--depth 16 --seed 12 --activation 9 --decoy 4"),
    "both-24": Case("--depth 24 --seed 13 --weights 17 --activation 5 --decoy 11"),
    "weights-48": Case("--depth 48 --seed 14 --weights 31 --decoy 8"),
    # Plain int8 passes 0.99 by far, and misses this.
    "resnet": Case(None, 12, 0.9995, "export-resnet18:model.onnx", "photos-calibration", "photos-held-out", "resnet18"),
    "dinov2": Case(None, 12, 0.99, "export-dinov2:model.onnx", "photos-calibration", "photos-held-out", "dinov2"),
}
# On DINOv2, NNCF ranks all layers again after every few that it raises, for minutes each time.
PEER_LIMIT_SECONDS = 600
WARM_UP = Case("--depth 4 --weights 2")


def model_recipes(case: Case) -> list[dict[str, Any]]:
    accuracy = {"dataset": case.dataset, "count": case.samples}
    if case.plants is None:
        return [{"kind": "model", "name": "given", "extends": case.model, "accuracy": accuracy}]
    run = f"python {{{{ inputs.script }}}} {{{{ out }}}} {case.plants} --samples {2 * case.samples}"
    return [
        {"kind": "step", "name": "plant", "toolchain": "onnxruntime", "inputs": {"script": "./planted.py"}, "run": run},
        {"kind": "dataset", "name": case.calibration, "format": "npy", "samples": "plant:calibration.npy"},
        {"kind": "dataset", "name": case.dataset, "format": "npy", "samples": "plant:samples.npy"},
        {
            "kind": "model",
            "name": "given",
            "onnx": case.network,
            "input": {"std": [255]},
            "outputs": {"scores": "values"},
            "calibration": {"dataset": case.calibration},
            "accuracy": accuracy,
        },
    ]


def peer_step(name: str, case: Case, inputs: dict[str, str], run: str) -> dict[str, Any]:
    scripts = {"tools": "model-tools", "scripts": "./openvino", "peer": "./nncf_peer.py"}
    return {
        "kind": "step",
        "name": name,
        "toolchain": "nncf",
        "inputs": {**scripts, "model": case.network, **inputs},
        "env": {"PYTHONPATH": "{{ inputs.tools }}:{{ inputs.scripts }}"},
        "run": run,
    }


def search_recipes(case: Case) -> list[dict[str, Any]]:
    samples = {
        "calibration": f"model/given[stage=calibration,dataset={case.calibration}]",
        "samples": f"model/given[stage=samples,dataset={case.dataset},count={case.samples}]",
    }
    search = (
        f"/usr/bin/time -q -f %e -o {{{{ out }}}}/seconds timeout {PEER_LIMIT_SECONDS} "
        "python {{ inputs.peer }} search {{ inputs.model }} {{ inputs.calibration }} {{ inputs.samples }} "
        f"{case.cosine} {{{{ out }}}} || [ $? = 124 ]"
    )
    return [
        {
            "kind": "benchmark",
            "name": "cell",
            "models": ["given"],
            "backends": ["openvino"],
            "matrix": {"precision": ["int8"]},
            "simulate": True,
            "require": [f"output_cosine >= {case.cosine}"],
        },
        peer_step("peer", case, samples, search),
    ]


def judge_recipes(case: Case, variant: dict[str, Any]) -> list[dict[str, Any]]:
    inputs = {name: f"model/{name}[backend=openvino,precision=int8]" for name in ("given", "tuned")}
    inputs |= {"theirs": "step/peer", "samples": f"model/given[stage=samples,dataset={case.dataset}]"}
    judge = (
        f"python {{{{ inputs.peer }}}} judge {{{{ inputs.model }}}} {{{{ inputs.samples }}}} {case.samples} "
        "{{ inputs.given }} {{ inputs.tuned }} {{ inputs.theirs }} > {{ out }}/results.json"
    )
    tuned = {"kind": "model", "name": "tuned", "extends": "given", "options": {"openvino": variant}}
    return [tuned, peer_step("judge", case, inputs, judge)]


def write_recipes(path: Path, recipes: list[dict[str, Any]]) -> None:
    path.write_text("\n---\n".join(map(json.dumps, recipes)))


def boardrig(project: Path, *arguments: str) -> dict[str, Any]:
    """A search that misses its goal exits 3, and is a result."""
    result = subprocess.run([BOARDRIG, *arguments, "--json"], cwd=project, capture_output=True, text=True, check=False)
    if result.returncode not in (0, 3):
        sys.exit(f"boardrig {' '.join(arguments)} failed:\n{result.stderr[-4000:]}")
    printed: dict[str, Any] = json.loads(result.stdout)
    return printed


def search_both(project: Path, case: Case) -> tuple[dict[str, Any], float, float]:
    """What `tune` printed, its seconds, and NNCF's."""
    recipes = project / "recipes"
    shutil.copytree(ROOT / "recipes/backends/files/openvino", recipes / "openvino")
    shutil.copy(ROOT / "benches/nncf_peer.py", recipes)
    shutil.copy(ROOT / "tests/models/files/planted.py", recipes)
    shutil.copy(ROOT / "tests/models/files/dinov2.yaml", recipes)
    (recipes / "files").mkdir()
    shutil.copy(ROOT / "tests/models/files/dinov2.py", recipes / "files")
    (project / "boardrig.yaml").write_text("format: 1\n")
    write_recipes(recipes / "search.yaml", model_recipes(case) + search_recipes(case))
    # This also makes the network, and pins the toolchains.
    boardrig(project, "run", "step/peer", "toolchain/openvino")
    start = time.perf_counter()
    tuned = boardrig(project, "tune", "cell")
    return tuned, time.perf_counter() - start, float((project / "out/peer/seconds").read_text())


def measure(project: Path, name: str, case: Case) -> bool:
    tuned, seconds, peer_seconds = search_both(project, case)
    if not tuned["met"]:
        print(f"MISS {name}: `tune` did not reach a cosine of {case.cosine} in {tuned['conversions']} conversions")
        return False
    write_recipes(project / "recipes/judge.yaml", judge_recipes(case, tuned["variant"]))
    boardrig(project, "run", "step/judge")
    plain, ours, theirs = json.loads((project / "out/judge/results.json").read_bytes())
    cosines = f"held-out cosine {ours['cosine']:.4f}, from {plain['cosine']:.4f}"
    if theirs is None:
        print(f"     {name}, layers raised: {len(ours['raised'])}, {cosines}; NNCF was stopped before it had a result")
        holds = True
    else:
        cosines += f"; NNCF's is {theirs['cosine']:.4f}"
        holds = goal(f"{name}, layers raised", len(ours["raised"]), len(theirs["raised"]), "", cosines)
    return goal(f"{name}, time", seconds, peer_seconds, " s", f"{tuned['conversions']} conversions") and holds


def main() -> None:
    holds = []
    with tempfile.TemporaryDirectory() as folder:
        # Python compiles a toolchain's modules when they are first used.
        search_both(Path(folder, "warm-up"), WARM_UP)
        for name in sys.argv[1:] or CASES:
            holds.append(measure(Path(folder, name), name, CASES[name]))
    sys.exit(not all(holds))


if __name__ == "__main__":
    main()
