"""What the native runner adds to a timed call.

The runner is built as usual, but with a second clock directly around the runtime's run call. For each run, the time that
the runner reports less that of the inner clock is what it added. The inner clock's own cost counts against the runner.
"""

import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import BOARDRIG, goal

ROOT = Path(__file__).resolve().parents[1]
RUNS = {"fashion-cnn": 20_000, "resnet18": 100}
MAX_MICROSECONDS = 5


def write_project(project: Path, backend: str) -> None:
    files = project / "recipes/files"
    files.mkdir(parents=True)
    (project / "boardrig.yaml").write_text("format: 1\n")
    shutil.copy(ROOT / "benches/inner_clock.c", files)
    shutil.copytree(ROOT / "recipes/runner/files/runtimes", files / "runtimes")
    runner = {
        "kind": "step",
        "name": f"{backend}-runner",
        "extends": f"{backend}-runner",
        "inputs": {"runtime": "./files/inner_clock.c", "headers": "./files/runtimes"},
        "params": {"flags": [f"-DRUNTIME=<{backend}.c>", "-I."]},
    }
    recipes = [json.dumps(runner)]
    for model, runs in RUNS.items():
        benchmark = {"kind": "benchmark", "name": f"time-{model}", "models": [model], "backends": [backend]}
        settings = {"params": {"runs": runs}, "accuracy": {"count": 2}, "invocations": 1}
        recipes.append(json.dumps(benchmark | settings | {"thermal": {"allow_throttling": True}}))
    (project / "recipes/runner.yaml").write_text("\n---\n".join(recipes))


def boardrig(project: Path, *arguments: str) -> str:
    result = subprocess.run([BOARDRIG, *arguments], cwd=project, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"boardrig {' '.join(arguments)} failed:\n{result.stderr[-4000:]}")
    return result.stdout


def measure(project: Path, backend: str, model: str) -> bool:
    tasks = json.loads(boardrig(project, "run", "--json", f"time-{model}"))["tasks"]
    log = boardrig(project, "logs", next(task["id"] for task in tasks if task["id"].startswith("benchmark/")))
    reported = [float(text) * 1e3 for text in re.findall(r"^run: inference (\S+) ms", log, re.MULTILINE)]
    inner = [int(text) / 1e3 for text in re.findall(r"^inner: (\d+) ns", log, re.MULTILINE)]
    # A later run serves the whole passes, and is not reported.
    added = [outer - inside for outer, inside in zip(reported, inner[: len(reported)], strict=True)]
    call = statistics.median(reported)
    share = 100 * statistics.median(added) / call
    detail = f"{share:.2g}% of {call:.4g} µs; {statistics.quantiles(added, n=100)[98]:.2g} µs at the 99th percentile"
    return goal(f"{model} on {backend}, added", statistics.median(added), MAX_MICROSECONDS, " µs", detail)


def main() -> None:
    holds = []
    for backend in ["onnxruntime", "litert"]:
        with tempfile.TemporaryDirectory() as folder:
            write_project(Path(folder), backend)
            holds += [measure(Path(folder), backend, model) for model in RUNS]
    sys.exit(not all(holds))


if __name__ == "__main__":
    main()
