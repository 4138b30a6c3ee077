"""boardrig's `latency_ms` beside each runtime called directly, on the same converted file and the same libraries.

A turn is one invocation through boardrig and one of `direct.py`, or of `llama-bench`; they take turns in going first.
The ratio is the median of the turns' ratios. The fashion CNN takes tens of microseconds, so it shows the cost of the
harness's own call, and ResNet-18 stands for a real model. `runtimes.py BACKEND...` measures only those backends.

The native runner spares the microseconds of a Python binding, so on the fashion CNN it need only be no slower.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from common import BOARDRIG, goal

ROOT = Path(__file__).resolve().parents[1]
BACKENDS = ["onnxruntime", "ncnn", "litert", "openvino", "llama-cpp"]
NATIVE = ["onnxruntime", "litert"]
# Each model's input, and the runs of one invocation.
MODELS = {"fashion-cnn": ([1, 1, 28, 28], 3000), "resnet18": ([1, 3, 224, 224], 12)}
GENERATED_TOKENS = 32
TURNS = int(os.environ.get("TURNS", "21"))
MAX_DIFFERENCE_PERCENT = 3
ENV = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1", "GGML_DISABLE_VULKAN": "1"}

LANGUAGE_MODEL = f"""
kind: source
name: smollm2
huggingface: HuggingFaceTB/SmolLM2-135M-Instruct
files: [config.json, tokenizer.json, model.safetensors]
---
kind: step
name: gguf
toolchain: llama-cpp
inputs: {{script: ./files/smollm2_gguf.py, weights: smollm2}}
run: python {{{{ inputs.script }}}} {{{{ inputs.weights }}}} {{{{ out }}}}/f16.gguf
---
{{kind: model, name: smol, files: {{gguf: 'gguf:f16.gguf'}}}}
---
kind: benchmark
name: time-smol
models: [smol]
backends: [llama-cpp]
matrix: {{precision: [q4_0]}}
params: {{generated_tokens: {GENERATED_TOKENS}, prompt_tokens: 8}}
accuracy: {{count: 1}}
invocations: 1
thermal: {{allow_throttling: true}}
"""


def write_project(project: Path, backends: list[str]) -> None:
    (project / "recipes/files").mkdir(parents=True)
    (project / "boardrig.yaml").write_text("format: 1\n")
    recipes = []
    if "llama-cpp" in backends:
        shutil.copy(ROOT / "tests/models/files/smollm2_gguf.py", project / "recipes/files")
        recipes.append(LANGUAGE_MODEL)
    for model, (_, runs) in MODELS.items():
        benchmark = {
            "kind": "benchmark",
            "name": f"time-{model}",
            "models": [model],
            "backends": [backend for backend in BACKENDS if backend != "llama-cpp"],
            "params": {"runs": runs},
            "accuracy": {"count": 2},
            "invocations": 1,
            # One invocation is judged by its own samples, which a drifting machine would make `unsteady`.
            "thermal": {"allow_throttling": True},
        }
        recipes.append(json.dumps(benchmark))
    (project / "recipes/runtimes.yaml").write_text("\n---\n".join(recipes))


def output(command: list[str], cwd: Path, env: dict[str, str]) -> str:
    result = subprocess.run(command, cwd=cwd, env=ENV | env, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr[-4000:]}")
    return result.stdout


def boardrig(project: Path, *targets: str) -> list[dict[str, Any]]:
    tasks: list[dict[str, Any]] = json.loads(output([BOARDRIG, "run", "--json", *targets], project, {}))["tasks"]
    return tasks


def through_boardrig(project: Path, model: str, backend: str) -> float:
    tasks = boardrig(project, f"time-{model}[backend={backend}]")
    cell = next(task for task in tasks if task["id"].startswith("benchmark/"))
    return float(cell["metrics"]["latency_ms"]["value"])


def through_python(runtime: Path, converted: Path, model: str, backend: str) -> float:
    shape, runs = MODELS[model]
    direct = [str(ROOT / "benches/direct.py"), backend, str(converted), json.dumps(shape), str(runs)]
    # The script with which a board finds the Python that fits the runtime's packages.
    command = ["sh", str(ROOT / "recipes/backends/files/tools/python.sh"), *direct]
    return float(output(command, converted, {"RUNTIME": str(runtime), "PYTHON": ""}))


def through_llama_bench(runtime: Path, converted: Path) -> float:
    options = ["-m", "model.gguf", "-t", "1", "-p", "0", "-n", str(GENERATED_TOKENS), "-r", "1", "-fa", "0"]
    (result,) = json.loads(output([str(runtime / "bin/llama-bench"), *options, "-o", "json"], converted, {}))
    return 1000 / float(result["avg_ts"])


def compare(name: str, ours: Callable[[], float], direct: Callable[[], float], may_be_faster: bool) -> bool:
    # This builds the samples and the reference, so that no turn follows a build.
    ours()
    times: dict[Callable[[], float], list[float]] = {ours: [], direct: []}
    for turn in range(TURNS):
        for measure in (ours, direct) if turn % 2 else (direct, ours):
            times[measure].append(measure())
    ratios = [mine / theirs for mine, theirs in zip(times[ours], times[direct], strict=True)]
    ratio = statistics.median(ratios)
    medians = f"{statistics.median(times[ours]):.4g} ms beside {statistics.median(times[direct]):.4g} ms"
    detail = f"ratio {ratio:.3f}, from {min(ratios):.3f} to {max(ratios):.3f} in {TURNS} turns; {medians}"
    if may_be_faster:
        return goal(f"{name}, slower by", (ratio - 1) * 100, MAX_DIFFERENCE_PERCENT, "%", detail)
    return goal(f"{name}, off by", abs(ratio - 1) * 100, MAX_DIFFERENCE_PERCENT, "%", detail)


def measure(project: Path, backend: str, model: str) -> bool:
    precision = "q4_0" if backend == "llama-cpp" else "fp32"
    boardrig(project, f"step/{backend}-runtime", f"model/{model}[backend={backend},precision={precision}]")
    runtime = project / f"out/{backend}-runtime"
    converted = project / f"out/{model}/backend={backend},precision={precision}"
    if backend == "llama-cpp":
        direct = partial(through_llama_bench, runtime, converted)
    else:
        direct = partial(through_python, runtime, converted, model, backend)
    may_be_faster = backend in NATIVE and model == "fashion-cnn"
    return compare(f"{model} on {backend}", partial(through_boardrig, project, model, backend), direct, may_be_faster)


def main() -> None:
    backends = sys.argv[1:] or BACKENDS
    holds = []
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        write_project(project, backends)
        for backend in backends:
            for model in ["smol"] if backend == "llama-cpp" else MODELS:
                holds.append(measure(project, backend, model))
    sys.exit(not all(holds))


if __name__ == "__main__":
    main()
