#!/usr/bin/env python3
"""Uploads beside scp: one large file, and many small ones.

Usage: benches/ssh.py [--small]

boardrig's time is a whole run that has to send the input, with its login, lease and report. It also hashes the input on
both sides, which scp does not. The one-byte case shows what each tool costs apart from the transfer.

The goal is judged on a link as fast as a board's: the script runs again in a network namespace of its own, whose loopback
`tc` holds to 1 Gbit/s. Bare loopback shows what the processor allows when both ends share it.
"""

import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from common import goal, timed
from farm import SMALL, Lab, lab

ROUNDS = 1 if SMALL else 3
GIGABIT = "--gigabit" in sys.argv


def times(server: Lab, name: str, files: int, size: int) -> tuple[float, float, float]:
    """Median seconds for boardrig, for scp, and for scp followed by sha256sum."""
    project = server.project(name, 1, "inputs: {data: ./files/data}\nrun: ls {{ inputs.data }}\ninvocations: 1")
    data, copy = project / "recipes/files/data", project / "copy"
    data.mkdir(parents=True)
    for number in range(files):
        (data / str(number)).write_bytes(os.urandom(size))
    options = ["-F/dev/null", f"-i{server.root}/key", f"-oPort={server.port}", "-oStrictHostKeyChecking=accept-new"]
    options.append(f"-oUserKnownHostsFile={server.root}/known")
    # -O is scp's own protocol, which needs no SFTP server, and is the faster one for small files.
    scp = ["scp", "-O", "-r", *options, str(data), f"127.0.0.1:{copy}"]
    rounds = []
    # The first round fills this machine's caches, and does not count.
    for _ in range(ROUNDS + 1):
        for folder in (project / "w", copy):
            shutil.rmtree(folder, ignore_errors=True)
        os.sync()
        ours = server.run(project).seconds
        os.sync()
        theirs = timed(scp, project).seconds
        check = timed(["sh", "-c", "sha256sum *"], copy).seconds
        rounds.append((ours, theirs, theirs + check))
    if stored(project / "w") != stored(copy):
        sys.exit("the two copies differ")
    shutil.rmtree(project)
    first, second, third = (statistics.median(column) for column in zip(*rounds[1:], strict=True))
    return first, second, third


def stored(folder: Path) -> dict[str, int]:
    return {path.name: path.stat().st_size for path in folder.rglob("*") if path.name.isdigit() and path.is_file()}


def main() -> bool:
    holds, link = True, "1 Gbit/s" if GIGABIT else "bare loopback"
    cases = {"one file": (1, 8 << 20 if SMALL else 512 << 20), "small files": (100 if SMALL else 5000, 20_000)}
    with lab() as server:
        ours, scp, _ = times(server, "idle", 1, 1)
        print(f"     one byte, {link}: {ours:.2f} s, scp {scp:.2f} s")
        for name, (files, size) in cases.items():
            ours, scp, checked = times(server, name.replace(" ", "-"), files, size)
            detail = f"{files} x {size} bytes: {ours:.2f} s, scp {scp:.2f} s, scp and sha256sum {checked:.2f} s"
            if GIGABIT:
                holds &= goal(f"{name} against scp, {link}", ours / scp, 1.1, "x", detail)
            else:
                print(f"     {name} against scp, {link}: {ours / scp:.3g}x {detail}", flush=True)
    return holds if GIGABIT else on_gigabit()


def on_gigabit() -> bool:
    unprivileged = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    shape = "ip link set lo up && tc qdisc add dev lo root tbf rate 1gbit burst 256kb latency 20ms"
    again = [sys.executable, "-B", *sys.argv, "--gigabit"]
    command = [
        "unshare",
        "--net",
        *unprivileged,
        "sh",
        "-c",
        f'PATH=$PATH:/usr/sbin; {shape} && exec "$@"',
        "sh",
        *again,
    ]
    return subprocess.run(command, check=False).returncode == 0


if __name__ == "__main__":
    sys.exit(not main())
