#!/usr/bin/env python3
"""The farm's goals: cheap invocations, a busy farm, a large one, and telemetry that does not disturb.

Usage: benches/farm.py [--small] [invocations] [balance] [scale] [telemetry] [costs]

Each board is an sshd on loopback; under root it also has its own process table, as a real board has.
`--small` only shows that the benchmark works.
"""

import getpass
import json
import os
import random
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from common import BOARDRIG, Timing, goal, timed

SMALL = "--small" in sys.argv
PARSE = "parse: {metrics: {latency_ms: {regex: 'took ([0-9.]+) ms'}}}\n"


@dataclass
class Lab:
    root: Path
    servers: list[tuple[int, subprocess.Popen[bytes]]] = field(default_factory=list)

    @property
    def port(self) -> int:
        return self.port_of(0)

    def port_of(self, board: int) -> int:
        """Starts the board's server when it is first asked for."""
        while len(self.servers) <= board:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = probe.getsockname()[1]
            apart = ["unshare", "--pid", "--kill-child", "--mount-proc"] if os.geteuid() == 0 else []
            server = subprocess.Popen([*apart, "/usr/sbin/sshd", "-Df", self.root / "sshd_config", "-p", str(port)])
            self.servers.append((port, server))
            while not listens(port):
                if server.poll() is not None:
                    sys.exit("sshd did not start")
                time.sleep(0.01)
        return self.servers[board][0]

    def project(self, name: str, boards: int, benchmark: str, board_type: str = "") -> Path:
        project = self.root / name
        (project / "recipes").mkdir(parents=True)
        (project / "boardrig.yaml").write_text("format: 1\n")
        login = f"host: 127.0.0.1, user: {getpass.getuser()}, key: {{file: {self.root}/key}}"
        documents = [f"kind: board-type\nname: sbc\n{board_type}\n", f"kind: benchmark\nname: b\n{benchmark}\n"]
        documents[1] += "boards: [sbc]\n"
        for number in range(boards):
            ssh = f"{{{login}, port: {self.port_of(number)}}}"
            documents.append(f"kind: board\nname: b{number}\ntype: sbc\nssh: {ssh}\nworkdir: {project}/w/{number}\n")
        (project / "recipes/main.yaml").write_text("---\n".join(documents))
        return project

    def run(self, project: Path) -> Timing:
        return timed([BOARDRIG, "run"], project, {"XDG_CACHE_HOME": str(self.root / "cache")})


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def cells(project: Path) -> list[dict[str, Any]]:
    """What the latest run stored."""
    export = subprocess.check_output([BOARDRIG, "results", "export", "--last", "1", "--format", "json"], cwd=project)
    return list(json.loads(export)["runs"][0]["measurements"])


@contextmanager
def lab() -> Iterator[Lab]:
    with tempfile.TemporaryDirectory(prefix="boardrig-bench-") as folder:
        root = Path(folder)
        for key in ("key", "host"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", root / key], check=True)
        # An empty home keeps this account's start-up files out of every login.
        (root / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1\nHostKey {root}/host\nAuthorizedKeysFile {root}/key.pub\nPidFile none\n"
            f"UsePAM no\nStrictModes no\nMaxStartups 1000\nSetEnv HOME={root} PATH=/usr/bin:/bin\n"
        )
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        started = Lab(root)
        try:
            yield started
        finally:
            for _, server in started.servers:
                server.kill()
                server.wait()


def ansible(lab: Lab, folder: Path) -> Timing:
    """`raw` is its quickest module, and the only one that needs no Python on the board."""
    play = {"hosts": "all", "gather_facts": False, "tasks": [{"raw": "echo took 1 ms"}] * 100}
    (folder / "play.json").write_text(json.dumps([play]))
    options = (
        f"-F /dev/null -p {lab.port} -o UserKnownHostsFile={lab.root}/known -o ControlMaster=auto -o ControlPersist=2"
    )
    env = {"ANSIBLE_HOME": str(lab.root / "ansible"), "ANSIBLE_SSH_ARGS": options, "LC_ALL": "C.UTF-8"}
    env["ANSIBLE_SSH_CONTROL_PATH_DIR"] = str(lab.root)
    return timed(["ansible-playbook", "-i", "127.0.0.1,", "--private-key", f"{lab.root}/key", "play.json"], folder, env)


def invocations(lab: Lab) -> bool:
    """A whole `boardrig run`, from its start to its report, against 100 calls with their master's login."""
    project = lab.project("invocations", 1, f"run: echo took 1 ms\n{PARSE}invocations: 100")
    ssh = (
        f"ssh -F /dev/null -i {lab.root}/key -p {lab.port} -o UserKnownHostsFile={lab.root}/known "
        f"-o StrictHostKeyChecking=accept-new -o ControlMaster=auto -o ControlPath={lab.root}/master "
        "-o ControlPersist=60 127.0.0.1"
    )
    calls = f"for _ in $(seq 100); do {ssh} echo took 1 ms; done; {ssh} -O exit"
    rounds = [(lab.run(project), timed(["sh", "-ec", calls], project)) for _ in range(1 if SMALL else 9)]
    ours, theirs = (statistics.median(pair[side].seconds for pair in rounds) for side in (0, 1))
    if shutil.which("ansible-playbook"):
        peer = ansible(lab, project)
        print(f"     100 Ansible tasks: {peer.seconds:.1f} s, {peer.peak_mb:.0f} MB; ", end="")
        print(f"boardrig takes {ours / peer.seconds:.3g}x, in {rounds[0][0].peak_mb:.0f} MB")
    return goal("100 invocations against ControlMaster", ours / theirs, 0.35, "x", f"{ours:.2f} s and {theirs:.2f} s")


def balance(lab: Lab) -> bool:
    """No schedule beats the total work shared out evenly. The second run knows how long each cell took in the first.

    Cells take 2 to 20 s. In the first farm that is the product of a factor for each axis and a tenth of noise, as when
    models are run at several sizes. In the second, nothing about a cell hints at its length.
    """
    boards, each, scale = (4, 3, 0.1) if SMALL else (64, 8, 1.0)
    draw = random.Random(1)
    models = [draw.uniform(2.2, 6) for _ in range(boards)]
    sizes = [draw.uniform(1, 3) for _ in range(each)]
    related = [[round(model * size * draw.uniform(0.9, 1.1) * scale, 3) for size in sizes] for model in models]
    unrelated = [[round(draw.uniform(2, 20) * scale, 3) for _ in sizes] for _ in models]
    holds = True
    for name, sleeps in {"related": related, "unrelated": unrelated}.items():
        best = max(sum(map(sum, sleeps)) / boards, *map(max, sleeps))
        matrix = {"net": [f"n{number}" for number in range(boards)], "size": [f"s{number}" for number in range(each)]}
        wait = f"sleep {{{{ {sleeps}[matrix.net[1:] | int][matrix.size[1:] | int] }}}}"
        project = lab.project(name, boards, f"matrix: {matrix}\nrun: {json.dumps(wait)}\ninvocations: 1")
        for night in ("first", "second"):
            seconds = lab.run(project).seconds
            label = f"{boards} boards against the best possible, {name} cells, {night} night"
            holds &= goal(label, seconds / best, 1.05, "x", f"{seconds:.1f} s, {best:.1f} s")
    return holds


def scale(lab: Lab) -> bool:
    """Every cell waits until 250 have begun, so that many boards are leased and sampled at once.

    A few more are offered, since a board that is slow to answer hands its cell to a sibling. They are sampled less often
    than by default, because their shell loops all run on this machine.
    """
    boards, gate = 10 if SMALL else 250, lab.root / "gate"
    gate.mkdir()
    wait = f"touch {gate}/{{{{ matrix.n }}}}; until set -- {gate}/*; [ $# -ge {boards} ]; do sleep 3; done"
    benchmark = (
        f"matrix: {{n: {list(range(boards + 5))}}}\nrun: {wait}; echo took 1 ms\n{PARSE}invocations: 3\ntimeout: 2m"
    )
    timing = lab.run(lab.project("scale", boards + 5, benchmark, "sample_every: 3s"))
    return goal(f"memory with {boards} boards at work", timing.peak_mb, 300, " MB", f"in {timing.seconds:.0f} s")


def telemetry(lab: Lab) -> bool:
    """The work keeps every CPU busy, so whatever sampling takes, on either side of the connection, it takes from it.

    The work reports its wall time over the CPU time that it got, which is steady where this machine's speed is not.
    """
    sysfs = lab.root / "sys"
    files = [f"class/thermal/thermal_zone{zone}/temp" for zone in range(6)]
    files += [f"devices/system/cpu/cpufreq/policy{cpu}/scaling_cur_freq" for cpu in range(3)]
    for name in [*files, "class/devfreq/npu/cur_freq"]:
        (sysfs / name).parent.mkdir(parents=True)
        (sysfs / name).write_text("45000\n")
    (lab.root / "spin.py").write_text(
        "import os, time\n"
        "cpus, start = sorted(os.sched_getaffinity(0)), time.perf_counter()\n"
        "for cpu in cpus:\n"
        "    if os.fork() == 0:\n"
        "        os.sched_setaffinity(0, [cpu])\n"
        f"        while time.perf_counter() - start < {0.5 if SMALL else 3}: pass\n"
        "        os._exit(0)\n"
        "got = sum(sum(os.wait3(0)[2][:2]) for _ in cpus)\n"
        "print('took', 1000 * len(cpus) * (time.perf_counter() - start) / got, 'ms')\n"
    )
    work = f"run: {sys.executable} {lab.root}/spin.py\n{PARSE}invocations: 2"
    projects = [lab.project("watched", 1, work, f"sysfs: {sysfs}"), lab.project("unwatched", 1, work, "sensors: {}")]
    costs: list[list[float]] = [[], []]
    for _ in range(1 if SMALL else 5):
        for project, found in zip(projects, costs, strict=True):
            lab.run(project)
            metrics = cells(project)[0]["metrics"]
            found += [one["samples"][0] for one in metrics["latency_ms"]["invocations"]]
    watched, unwatched = map(statistics.median, costs)
    detail = f"{watched:.1f} and {unwatched:.1f} ms of wall time for a second of CPU"
    return goal("slowdown from sampling 12 sensors", 100 * (watched / unwatched - 1), 1, "%", detail)


def costs(lab: Lab) -> bool:
    """What one more of each thing costs the boardrig process, as the difference between two runs. There is no goal."""

    def run(boards: int = 1, each: int = 1, invocations: int = 1, seconds: int = 0) -> tuple[Timing, int]:
        matrix = f"matrix: {{n: {list(range(boards * each))}}}\ninvocations: {invocations}"
        work = f"{matrix}\nrun: sleep {seconds}; echo took 1 ms\n{PARSE}"
        project = lab.project(f"costs-{boards}-{each}-{invocations}-{seconds}", boards, work)
        return lab.run(project), sum(path.stat().st_size for path in project.glob(".boardrig/results*"))

    one, few = run(), run(boards=32, seconds=8)
    for name, count, (less, less_bytes), (more, more_bytes) in [
        ("an invocation", 1000, one, run(invocations=1001)),
        ("a cell of one invocation", 200, one, run(each=201)),
        ("a board with one cell of 8 s", 64, few, run(boards=96, seconds=8)),
        ("a second of watching a board", 32 * 30, few, run(boards=32, seconds=38)),
    ]:
        cpu, memory = more.cpu_seconds - less.cpu_seconds, more.peak_mb - less.peak_mb
        print(f"     {name}: {cpu / count * 1e3:.2f} ms of CPU, {memory / count * 1e3:.0f} kB of memory, ", end="")
        print(f"{(more_bytes - less_bytes) / count:.0f} bytes stored", flush=True)
    return True


def main() -> int:
    benchmarks = {function.__name__: function for function in (invocations, balance, scale, telemetry, costs)}
    names = [name for name in sys.argv[1:] if name != "--small"] or list(benchmarks)
    if not set(names) <= set(benchmarks):
        sys.exit(__doc__)
    with lab() as started:
        results = [benchmarks[name](started) for name in names]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
