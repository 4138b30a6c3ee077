"""The quickstart in a new project with an empty user cache, downloads included, and then once more."""

import subprocess
import sys
import tempfile
from pathlib import Path

from common import BOARDRIG, goal, timed


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        project, env = Path(folder, "project"), {"XDG_CACHE_HOME": f"{folder}/cache", "PIP_NO_CACHE_DIR": "1"}
        timed([BOARDRIG, "init", str(project)], Path(folder), env)
        first, second = (timed([BOARDRIG, "run", "quickstart"], project, env) for _ in range(2))
        subprocess.run([BOARDRIG, "results"], cwd=project, check=True)
    print(f"the second run, which only measures: {second.seconds:.0f} s")
    sys.exit(not goal("the first run", first.seconds, 240, " s"))


if __name__ == "__main__":
    main()
