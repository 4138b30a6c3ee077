"""The report of a year of history: 365 runs of 200 cells, made up here and loaded with `results import`."""

import json
import random
import statistics
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from common import BOARDRIG, goal, timed

Json = dict[str, Any]
# Name, backend, slowness, watts, price.
BOARDS = [("alder", "npu-a", 1.0, 5.5, 85), ("birch", "npu-b", 1.02, 3.1, 49), ("cedar", "npu-c", 0.4, 8.0, 140)]
BOARDS += [("elm", "cpu", 30.0, 1.2, 25)]


def score(value: float) -> Json:
    return {"value": value, "low": value - 0.006, "high": value + 0.006, "n": 10000, "better": "higher", "scope": "val"}


def cell(index: int, night: int, nights: int, source: random.Random) -> Json:
    """Every seventh cell slows down when its toolchain changes, and every eleventh creeps."""
    board, backend, slowness, watts, price = BOARDS[index % len(BOARDS)]
    model = index // len(BOARDS)
    upgraded = night > nights * 0.7
    level = slowness * (3 + 2 * model) * source.lognormvariate(0, 0.01)
    level *= (1.15 if upgraded and index % 7 == 0 else 1) * (1 + 0.1 * night / nights * (index % 11 == 5))
    # Only the last night's samples and readings are drawn, so only it gets many.
    samples, readings = (100, 300) if night == nights - 1 else (3, 3)
    invocations: list[Json] = []
    for at in range(10):
        centre = level * source.lognormvariate(0, 0.015)
        timings = [round(centre * (0.98 + source.lognormvariate(-4, 0.8)), 4) for _ in range(samples)]
        invocations.append({"start": at * 6, "end": at * 6 + 5, "warmup": [level * 9], "samples": timings})
    medians = sorted(statistics.median(one["samples"]) for one in invocations)
    latency = {"value": statistics.median(medians), "low": medians[1], "high": medians[8], "n": 10, "unit": "ms"}
    times = [round(60 * at / readings, 2) for at in range(readings)]

    def heat(offset: float) -> list[list[float]]:
        return [[time, round(70 + offset - 25 * 0.95**time + source.gauss(0, 0.3), 1)] for time in times]

    axes = {"backend": backend, "board": board, "model": f"net{model}", "precision": "int8"}
    return {
        "id": f"benchmark/shootout[{','.join(f'{axis}={value}' for axis, value in axes.items())}]",
        "benchmark": "shootout",
        "axes": axes,
        "board": f"{board}-01",
        "board_type": board,
        "price": price,
        "status": "measured",
        "seconds": 60,
        "metrics": {
            "latency_ms": {**latency, "better": "lower", "scope": "inference", "invocations": invocations},
            "top1": score(0.70 - 0.009 * (3 - index % 4)),
            "float_top1": score(0.702),
            "agreement": score(0.99 - 0.02 * (3 - index % 4)),
            "power_w": {"value": watts, "n": 1, "unit": "W", "better": "lower"},
            "npu_ops": {"value": 0 if backend == "cpu" else 68, "n": 1},
            "cpu_ops": {"value": 69 if backend == "cpu" else 1, "n": 1},
            "model_bytes": {"value": 3.1e6 * (model + 1), "n": 1, "unit": "B", "better": "lower"},
        },
        "telemetry": [
            {"name": "soc", "quantity": "temperature", "points": heat(0)},
            {"name": "npu", "quantity": "temperature", "points": heat(4)},
            {"name": "cpu0", "quantity": "clock", "points": [[time, 1500] for time in times]},
        ],
        "facts": {"arch": "aarch64", "cpu": "Cortex-A55", "kernel": "6.1.83", "libc": "glibc 2.35"},
        "pins": {
            f"toolchain/{backend}": "1.2.9" if upgraded else "1.2.8",
            f"model/net{model}": f"sha256:{random.Random(model).getrandbits(256):064x}",
            "dataset/val": f"sha256:{random.Random(-1).getrandbits(256):064x}",
            "image/golden": f"2026.{night // 30}",
        },
    }


def write(path: Path, nights: int, cells: int) -> None:
    source = random.Random(1)
    with path.open("w") as file:
        file.write('{"format": 1, "runs": [')
        for night in range(nights):
            started = datetime(2026, 1, 1, 2, tzinfo=UTC) + timedelta(days=night)
            run = {"id": f"{started:%Y%m%d-%H%M%S}-0000", "started": started.isoformat(), "targets": ["nightly"]}
            ending = {"finished": (started + timedelta(minutes=52)).isoformat(), "exit": 0}
            measurements = [cell(index, night, nights, source) for index in range(cells)]
            file.write("," * (night > 0) + json.dumps({"run": run | ending, "measurements": measurements}))
        file.write("]}")


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "boardrig.yaml").write_text("format: 1\n")
        write(root / "history.json", nights=365, cells=200)
        loading = timed([BOARDRIG, "results", "import", "history.json"], root)
        size = (root / "history.json").stat().st_size / 1e6
        print(f"importing {size:.0f} MB: {loading.seconds:.1f} s, {loading.peak_mb:.0f} MB of memory")
        renders = [timed([BOARDRIG, "report"], root) for _ in range(5)]
        seconds = statistics.median(render.seconds for render in renders)
        html = (root / "out/reports/latest/report.html").stat().st_size / 1e6
        fast = goal("rendering every format", seconds, 2, " s", f"median of 5, {renders[0].peak_mb:.0f} MB of memory")
        return goal("the HTML report", html, 5, " MB") and fast


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
