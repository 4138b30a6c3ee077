"""What the benchmarks share: the binary under test, timing with peak memory, and goals."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

BOARDRIG = os.environ.get("BOARDRIG", str(Path(__file__).resolve().parents[1] / "target/release/boardrig"))


@dataclass
class Timing:
    seconds: float
    peak_mb: float
    cpu_seconds: float = 0


def timed(command: Sequence[str], cwd: Path, env: Mapping[str, str] | None = None) -> Timing:
    """Runs a command that must succeed. GNU time reports the memory, which a child of Python would overstate."""
    with tempfile.TemporaryFile() as output, tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        result = subprocess.run(
            ["/usr/bin/time", "-f", "%M %U %S", "-o", peak.name, *command],
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            check=False,
        )
        seconds = time.perf_counter() - start
        if result.returncode != 0:
            output.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{output.read().decode(errors='replace')[-4000:]}")
        kibibytes, user, system = map(float, peak.read().split())
        return Timing(seconds, kibibytes * 1024 / 1e6, user + system)


def goal(name: str, value: float, limit: float, unit: str, detail: str = "") -> bool:
    """Prints a figure beside the most that it may be, and says whether it holds."""
    holds = value <= limit
    print(f"{'ok  ' if holds else 'MISS'} {name}: {value:.3g}{unit} (at most {limit:g}{unit}) {detail}", flush=True)
    return holds
