"""The build engine beside ninja and Snakemake, on the same graph of small steps.

The graph is 100 chains. Each starts from a file of the project. Each step joins the one before it with a file of a git
source, and adds a line. A pipeline names the steps, and they run in a toolchain of this machine's programs.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import BOARDRIG, Timing, goal, timed

CHAINS = 100
JOBS = "2"
SNAKEFILE = """
rule all:
    input: expand("snakemake/s{chain}-{link}", chain=range(%d), link=%d)
rule step:
    input:
        lambda w: f"snakemake/s{w.chain}-{int(w.link) - 1}" if int(w.link) else f"recipes/files/{w.chain}.txt",
        "app/src/{chain}.txt",
    output: "snakemake/s{chain}-{link}"
    shell: "cat {input} > {output} && echo {wildcards.link} >> {output}"
"""


def write_source(repository: Path) -> None:
    (repository / "src").mkdir(parents=True)
    for chain in range(CHAINS):
        (repository / f"src/{chain}.txt").write_text(f"part {chain}\n")
    git = ["git", "-C", str(repository), "-c", "user.name=bench", "-c", "user.email=bench@example.com"]
    for arguments in [["init", "-q", "-b", "main"], ["add", "."], ["commit", "-q", "-m", "Add the parts"]]:
        subprocess.run(git + arguments, check=True)


def write_graph(root: Path, steps: int) -> None:
    (root / "recipes/files").mkdir(parents=True)
    (root / "boardrig.yaml").write_text("format: 1\n")
    write_source(root / "app")
    recipes = [
        f"kind: source\nname: app\ngit: {(root / 'app').as_uri()}\nrevision: main\n",
        "kind: toolchain\nname: tools\nhost: {tools: [cat]}\n",
    ]
    names, ninja = [], ["rule step\n  command = cat $in > $out && echo $line >> $out\n"]
    for chain in range(CHAINS):
        (root / f"recipes/files/{chain}.txt").write_text(f"chain {chain}\n")
        reference, path = f"./files/{chain}.txt", f"recipes/files/{chain}.txt"
        for link in range(steps // CHAINS):
            name = f"s{chain}-{link}"
            recipes.append(
                f"kind: step\nname: {name}\ntoolchain: tools\noutputs: [o]\n"
                f"inputs: {{previous: '{reference}', part: 'app:src/{chain}.txt'}}\n"
                "run: cat {{ inputs.previous }} {{ inputs.part }} > {{ out }}/o"
                f" && echo {link} >> {{{{ out }}}}/o\n"
            )
            names.append(name)
            ninja.append(f"build ninja/{name}: step {path} app/src/{chain}.txt\n  line = {link}\n")
            reference, path = f"{name}:o", f"ninja/{name}"
    recipes.append(f"kind: pipeline\nname: all\ntargets: [{', '.join(names)}]\n")
    (root / "recipes/steps.yaml").write_text("---\n".join(recipes))
    (root / "build.ninja").write_text("".join(ninja))
    (root / "Snakefile").write_text(SNAKEFILE % (CHAINS, steps // CHAINS - 1))


def summarise(timings: list[Timing]) -> Timing:
    return Timing(statistics.median(t.seconds for t in timings), max(t.peak_mb for t in timings))


def measure(root: Path, rounds: int) -> dict[int, dict[str, Timing]]:
    """The tools and the sizes take turns, so that a change in the machine's speed touches all."""
    commands = {"boardrig": [BOARDRIG, "run", "all", "--jobs", JOBS], "ninja": ["ninja", "-j", JOBS]}
    timings: dict[int, dict[str, list[Timing]]] = {1000: {}, 10_000: {}}
    for round_, steps in enumerate([1000, 10_000, 1000] * rounds):
        project = root / f"{steps}-{round_}"
        write_graph(project, steps)
        # An empty download cache, so that a cold run fetches the source.
        env = {"XDG_CACHE_HOME": str(root / f"cache-{round_}")}
        for phase in ["cold"] + ["no-op"] * 7:
            for tool, command in commands.items():
                timings[steps].setdefault(f"{tool} {phase}", []).append(timed(command, project, env))
        last = f"s0-{steps // CHAINS - 1}"
        if (project / "out" / last / "o").read_bytes() != (project / "ninja" / last).read_bytes():
            sys.exit("the two tools built different files")
    result = {steps: {name: summarise(found) for name, found in runs.items()} for steps, runs in timings.items()}
    for steps, runs in result.items():
        for name, timing in runs.items():
            print(f"     {steps} steps, {name}: {timing.seconds * 1e3:.0f} ms, {timing.peak_mb:.0f} MB", flush=True)
    return result


def snakemake(root: Path, ours: dict[str, Timing]) -> None:
    """One round, since it takes minutes."""
    write_graph(root, 1000)
    for phase in ["cold", "no-op"]:
        timing, own = timed(["snakemake", "--cores", JOBS, "--quiet", "all"], root), ours[f"boardrig {phase}"]
        print(f"     1000 steps, Snakemake {phase}: {timing.seconds:.1f} s, {timing.peak_mb:.0f} MB; ", end="")
        print(f"boardrig takes {own.seconds / timing.seconds:.3g}x", flush=True)
    if (root / "snakemake/s0-9").read_text() != "chain 0\n" + "".join(f"part 0\n{n}\n" for n in range(10)):
        sys.exit("Snakemake built something else")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if not shutil.which("ninja"):
        sys.exit("install ninja first")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        small, large = measure(root, arguments.rounds).values()
        held = []
        for phase, limit in [("no-op", 5), ("cold", 1.3)]:
            ours = small[f"boardrig {phase}"].seconds
            held.append(goal(f"{phase} against ninja", ours / small[f"ninja {phase}"].seconds, limit, "x"))
            held.append(goal(f"{phase}, ten times the steps", large[f"boardrig {phase}"].seconds / ours, 12, "x"))
        held.append(goal("peak memory", max(small[f"boardrig {p}"].peak_mb for p in ["cold", "no-op"]), 100, " MB"))
        if shutil.which("snakemake"):
            snakemake(root / "peer", small)
    sys.exit(0 if all(held) else 1)


if __name__ == "__main__":
    main()
