"""Builds and flashes a 2 GiB image beside genimage, bmaptool and openssl.

Needs Debian's genimage, bmap-tools, e2fsprogs, dosfstools and mtools. `--files` and `--megabytes` set the tree's size.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import BOARDRIG, Timing, goal, timed

RECIPE = """
kind: image
name: card
size: 2GiB
partitions:
  - {name: boot, filesystem: fat, offset: 4MiB, size: 64MiB, files: [{from: ../boot/zImage, to: /}]}
  - {name: root, filesystem: ext4, files: [{from: ../tree, to: /}]}
"""

GENIMAGE = """
image boot.vfat {
  vfat { files = { "zImage" } }
  size = 64M
}
image root.ext4 {
  ext4 { use-mke2fs = true }
  size = 1980M
  mountpoint = "/"
}
image card.img {
  hdimage {}
  size = 2G
  partition boot {
    offset = 4M
    partition-type = 0xC
    image = "boot.vfat"
  }
  partition root {
    partition-type = 0x83
    image = "root.ext4"
  }
}
"""


def make_tree(top: Path, files: int, megabytes: int) -> None:
    """Mostly small files and a few large ones, as a root filesystem has."""
    rng = random.Random(1)
    weights = [rng.lognormvariate(0, 1.6) for _ in range(files)]
    scale = megabytes * 1e6 / sum(weights)
    for number, weight in enumerate(weights):
        path = top / f"tree/usr/{number % 17}/{number % 701}/file-{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(rng.randbytes(int(weight * scale)))
    (top / "boot").mkdir()
    (top / "boot/zImage").write_bytes(rng.randbytes(5 << 20))


def clear(top: Path, *names: str) -> None:
    """Also waits for the disk, so that neither side pays for the other's writes."""
    for name in names:
        shutil.rmtree(top / name, ignore_errors=True)
    os.sync()


def build_with_peers(top: Path) -> list[float]:
    clear(top, "peer", "peer-tmp")
    paths = ["--rootpath", "tree", "--inputpath", "boot", "--outputpath", "peer", "--tmppath", "peer-tmp"]
    commands = [
        ["genimage", "--config", "genimage.cfg", *paths],
        ["bmaptool", "create", "-o", "peer/card.img.bmap", "peer/card.img"],
        ["openssl", "dgst", "-sha256", "peer/card.img"],
    ]
    return [timed(command, top).seconds for command in commands]


def build(top: Path) -> Timing:
    """From nothing: no input has been hashed before."""
    clear(top, ".boardrig", "out")
    return timed([BOARDRIG, "run", "card"], top)


def flash(top: Path) -> tuple[float, float]:
    """The seconds that boardrig takes without its read-back, and those of bmaptool, for the same image and map."""

    def blank() -> None:
        (top / "card").unlink(missing_ok=True)
        with open(top / "card", "wb") as card:
            card.truncate(2 << 30)
        os.sync()

    blank()
    start = time.perf_counter()
    command = [BOARDRIG, "flash", "out/card/card.img", "--to", "card", "--yes", "--json"]
    result = json.loads(subprocess.run(command, cwd=top, capture_output=True, check=True).stdout)
    ours = time.perf_counter() - start - result["read_back_seconds"]
    blank()
    return ours, timed(["bmaptool", "copy", "out/card/card.img", "card"], top).seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--megabytes", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    with tempfile.TemporaryDirectory(prefix="boardrig-bench-") as folder:
        top = Path(folder)
        make_tree(top, args.files, args.megabytes)
        (top / "images").mkdir()
        (top / "images/card.yaml").write_text(RECIPE)
        (top / "boardrig.yaml").write_text("format: 1\n")
        (top / "genimage.cfg").write_text(GENIMAGE)
        rounds = [(build_with_peers(top), build(top), flash(top)) for _ in range(args.rounds)]
    peers, builds, flashes = zip(*rounds, strict=True)
    ours, theirs = statistics.median(one.seconds for one in builds), statistics.median(map(sum, peers))
    parts = " + ".join(f"{statistics.median(part):.2f}" for part in zip(*peers, strict=True))
    written, copied = (statistics.median(part) for part in zip(*flashes, strict=True))
    print(f"{args.files} files, {args.megabytes} MB, medians of {args.rounds} rounds")
    met = [
        goal("build time / peers'", ours / theirs, 1 / 3, "", f"{ours:.2f} s against {theirs:.2f} s ({parts})"),
        goal("build memory", max(one.peak_mb for one in builds), 200, " MB"),
        goal("flash time / bmaptool's", written / copied, 1, "", f"{written:.2f} s against {copied:.2f} s"),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
