"""What containers cost: a step beside `docker run --rm`, loading a large archive, and a large unchanged input.

Needs Docker, Debian's busybox-static and 25 GB of disk. Usage: containers.py [step] [archive] [input] [--small]
"""

import hashlib
import io
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from common import BOARDRIG, goal, timed

SMALL = "--small" in sys.argv
IMAGE = f"boardrig-bench/{os.getpid()}:1"
RUN = [BOARDRIG, "run", "it"]


def docker(*arguments: str) -> None:
    subprocess.run(["docker", *arguments], check=True, stdout=subprocess.DEVNULL)


def project(folder: Path, container: str, step: str) -> dict[str, str]:
    """Writes a project whose step `it` runs in this container, and returns its environment."""
    (folder / "recipes").mkdir()
    (folder / "boardrig.yaml").write_text("format: 1\n")
    toolchain = f"kind: toolchain\nname: tools\ncontainer: {container}"
    (folder / "recipes/main.yaml").write_text(f"{toolchain}\n---\nkind: step\nname: it\ntoolchain: tools\n{step}\n")
    return {"XDG_CACHE_HOME": str(folder / "cache")}


def write_root(path: Path, filler: int) -> None:
    """A root filesystem of a shell and this many bytes of noise."""
    with tarfile.open(path, "w") as root, open("/dev/urandom", "rb") as noise:
        root.add("/bin/busybox", "bin/sh")
        entry = tarfile.TarInfo("filler")
        entry.size = filler
        root.addfile(entry, noise)


def write_archive(folder: Path, size: int) -> Path:
    """What `docker save` would write, for an image that the engine has never seen."""
    layer, digest = folder / "layer.tar", hashlib.sha256()
    write_root(layer, size)
    with layer.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    processor = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
    layers = {"type": "layers", "diff_ids": [f"sha256:{digest.hexdigest()}"]}
    documents = {
        "config.json": {"architecture": processor, "os": "linux", "config": {}, "rootfs": layers},
        "manifest.json": [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}],
    }
    with tarfile.open(folder / "sdk.tar", "w") as archive:
        archive.add(layer, layer.name)
        for name, document in documents.items():
            entry, content = tarfile.TarInfo(name), json.dumps(document).encode()
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    layer.unlink()
    return folder / "sdk.tar"


def step(folder: Path) -> bool:
    """The whole of `boardrig run` against the whole of `docker run`, taking turns."""
    env = project(folder, f"{{archive: {write_archive(folder, 0)}}}", "run: echo hi > {{ out }}/hi\ncache: false")
    (folder / "plain").mkdir()
    plain = ["docker", "run", "--rm", "--network=none", f"--volume={folder}/plain:/out", IMAGE]
    plain += ["/bin/sh", "-c", "echo hi > /out/hi"]
    timed(RUN, folder, env)
    pairs = [(timed(RUN, folder, env).seconds, timed(plain, folder).seconds) for _ in range(3 if SMALL else 31)]
    ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
    detail = f"{ours * 1e3:.0f} ms against {theirs * 1e3:.0f} ms, medians of {len(pairs)}"
    return goal("a container step over `docker run --rm`", ours / theirs, 1.1, "x", detail)


def archive(folder: Path) -> bool:
    size = 20 * 10**6 if SMALL else 2 * 10**9
    env = project(folder, f"{{archive: {write_archive(folder, size)}}}", "run: test -s /filler")
    run = timed(RUN, folder, env)
    return goal(f"memory to load {size / 1e9:g} GB", run.peak_mb, 100, " MB", f"in {run.seconds:.1f} s")


def unchanged_input(folder: Path) -> bool:
    """A shell's count of bytes read includes those of the children that it has waited for."""
    size = 10**9 if SMALL else 10**10
    with (folder / "data").open("wb") as data:
        data.truncate(size)
    env = project(
        folder, f"{{archive: {write_archive(folder, 0)}}}", "inputs: {x: ../data}\nrun: test -s {{ inputs.x }}"
    )
    counted = ["sh", "-ec", '"$@"; grep rchar /proc/$$/io > read', "sh", *RUN]
    first, second = [(timed(counted, folder, env), int((folder / "read").read_text().split()[1])) for _ in range(2)]
    detail = f"in {second[0].seconds:.2f} s; the first run read {first[1] / 1e6:.0f} MB in {first[0].seconds:.1f} s"
    return goal(f"read again with an unchanged {size / 1e9:g} GB input", second[1] / 1e6, 10, " MB", detail)


def main() -> int:
    parts: dict[str, Callable[[Path], bool]] = {"step": step, "archive": archive, "input": unchanged_input}
    held = []
    for name in [name for name in parts if name in sys.argv] or parts:
        with tempfile.TemporaryDirectory() as folder:
            try:
                held.append(parts[name](Path(folder)))
            finally:
                docker("rmi", "--force", IMAGE)
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
