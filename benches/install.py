"""From the wheel to a model's first figure, in a new home folder with empty caches, downloads included.

The wheel is the newest in dist/, which `tools/package` builds. The model is the README's.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import goal, timed

MODEL = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
FIGURE = re.compile(r"latency_ms.*\d|\d ms\b")


def bench(boardrig: Path, folder: Path, env: dict[str, str]) -> tuple[float, float]:
    """Seconds until a latency is printed, and until the command ends."""
    start, first, lines = time.perf_counter(), None, []
    command = [str(boardrig), "bench", MODEL]
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as running:
        assert running.stdout is not None
        for line in map(bytes.decode, running.stdout):
            lines.append(line)
            if first is None and FIGURE.search(line):
                first = time.perf_counter() - start
    if running.returncode != 0 or first is None:
        sys.exit("".join(lines))
    return first, time.perf_counter() - start


def main() -> bool:
    wheel = max(Path(__file__).resolve().parents[1].glob("dist/*.whl"), key=os.path.getmtime)
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        env = {**os.environ, "HOME": name, "XDG_CACHE_HOME": f"{name}/.cache"}
        install = f'"{sys.executable}" -m venv venv && venv/bin/pip install --no-index "{wheel}"'
        seconds = timed(["sh", "-c", install], home, env).seconds
        holds = goal("making a virtual environment and installing the wheel", seconds, 15, " s")
        for caches, limit in (("empty", 90), ("warm", 60)):
            first, whole = bench(home / "venv/bin/boardrig", home, env)
            holds &= goal(f"the first figure, with {caches} caches", first, limit, " s", f"all runtimes: {whole:.0f} s")
    return holds


if __name__ == "__main__":
    sys.exit(not main())
