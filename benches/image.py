"""Builds and flashes 2 GiB images beside genimage, bmaptool and openssl, and changes one file in a 4 GiB base.

Needs Debian's genimage, bmap-tools, e2fsprogs, dosfstools, mtools and fdisk, and 12 GB of free space. Name shapes to run
only those. `--files` and `--megabytes` set the size of a new image's tree, and `--base-megabytes` that of the base's.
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


ONE_EXT4_RECIPE = """
kind: image
name: card
size: 2GiB
partitions: [{name: root, filesystem: ext4, offset: 1MiB, files: [{from: ../tree, to: /}]}]
"""

ONE_EXT4_GENIMAGE = """
image root.ext4 {
  ext4 { use-mke2fs = true }
  size = 2047M
  mountpoint = "/"
}
image card.img {
  hdimage {}
  size = 2G
  partition root {
    offset = 1M
    partition-type = 0x83
    image = "root.ext4"
  }
}
"""

BASE_RECIPE = """
kind: image
name: card
base: ../base.img
partitions: [{name: rootfs, files: [{text: "TEXT", to: /etc/motd}]}]
"""


def make_tree(top: Path, files: int, megabytes: int, spread: float) -> None:
    """With a spread, mostly small files and a few large ones, as a root filesystem has. Without, all have one size."""
    rng = random.Random(1)
    weights = [rng.lognormvariate(0, spread) for _ in range(files)]
    scale = megabytes * 1e6 / sum(weights)
    for number, weight in enumerate(weights):
        folder = f"{number % 17}/{number % 701}" if spread else str(number // 100)
        path = top / f"tree/usr/{folder}/file-{number}"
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


def flash(top: Path) -> tuple[float, float, float]:
    """The seconds that boardrig takes without its read-back: by default, and without the check of the whole image that
    bmaptool lacks. Then those of bmaptool, for the same image and map."""

    def blank() -> None:
        (top / "card").unlink(missing_ok=True)
        with open(top / "card", "wb") as card:
            card.truncate(2 << 30)
        os.sync()

    def ours(*options: str) -> float:
        blank()
        start = time.perf_counter()
        command = [BOARDRIG, "flash", "out/card/card.img", "--to", "card", "--yes", "--json", *options]
        result = json.loads(subprocess.run(command, cwd=top, capture_output=True, check=True).stdout)
        return time.perf_counter() - start - float(result["read_back_seconds"])

    checked, unchecked = ours(), ours("--no-checksum")
    blank()
    return checked, unchecked, timed(["bmaptool", "copy", "out/card/card.img", "card"], top).seconds


def new_image(top: Path, args: argparse.Namespace, recipe: str, config: str, spread: float) -> list[bool]:
    make_tree(top, args.files, args.megabytes, spread)
    (top / "images/card.yaml").write_text(recipe)
    (top / "genimage.cfg").write_text(config)
    rounds = [(build_with_peers(top), build(top)) for _ in range(args.rounds)]
    peers, builds = zip(*rounds, strict=True)
    ours, theirs = statistics.median(one.seconds for one in builds), statistics.median(map(sum, peers))
    parts = " + ".join(f"{statistics.median(part):.2f}" for part in zip(*peers, strict=True))
    print(f"{args.files} files, {args.megabytes} MB, medians of {args.rounds} rounds")
    return [
        goal("build time / peers'", ours / theirs, 1 / 3, "", f"{ours:.2f} s against {theirs:.2f} s ({parts})"),
        goal("build memory", max(one.peak_mb for one in builds), 200, " MB"),
    ]


def root_filesystem(top: Path, args: argparse.Namespace) -> list[bool]:
    """FAT and ext4, with files of all sizes. This image is also flashed."""
    met = new_image(top, args, RECIPE, GENIMAGE, spread=1.6)
    flashes = [flash(top) for _ in range(args.rounds)]
    checked, written, copied = (statistics.median(part) for part in zip(*flashes, strict=True))
    print(f"flashing after a check of the whole image: {checked:.2f} s")
    return [*met, goal("flash time / bmaptool's", written / copied, 1, "", f"{written:.2f} s against {copied:.2f} s")]


def small_files(top: Path, args: argparse.Namespace) -> list[bool]:
    """One ext4, with files of one size: 15 kB by default."""
    return new_image(top, args, ONE_EXT4_RECIPE, ONE_EXT4_GENIMAGE, spread=0)


def copy_and_hash(top: Path) -> list[float]:
    clear(top, "peer")
    (top / "peer").mkdir()
    commands = [["cp", "--reflink=never", "base.img", "peer"], ["openssl", "dgst", "-sha256", "peer/base.img"]]
    seconds = [timed(command, top).seconds for command in commands]
    clear(top, "peer")
    return seconds


def changed_base(top: Path, args: argparse.Namespace) -> list[bool]:
    """One file changes in a 4 GiB base: in a new project, which must hash the base first, and then once more."""
    files = args.base_megabytes * 25
    make_tree(top, files, args.base_megabytes, spread=1.6)
    for folder in ["etc", "bin", "sbin", "lib"]:
        (top / "tree" / folder).mkdir()
    (top / "tree/sbin/init").write_text("init")
    with open(top / "base.img", "wb") as base:
        base.truncate(4 << 30)
    subprocess.run(["sfdisk", "-q", "base.img"], input=b"2048,,83\n", cwd=top, check=True)
    timed(["mke2fs", "-qFt", "ext4", "-L", "rootfs", "-E", "offset=1048576", "-d", "tree", "base.img", "4095M"], top)
    clear(top, "tree")
    peers, firsts, seconds = [], [], []
    for _ in range(args.rounds):
        peers.append(copy_and_hash(top))
        (top / "images/card.yaml").write_text(BASE_RECIPE.replace("TEXT", "first"))
        firsts.append(build(top))
        (top / "images/card.yaml").write_text(BASE_RECIPE.replace("TEXT", "second"))
        clear(top, "out", ".boardrig/store/blobs")
        seconds.append(timed([BOARDRIG, "run", "card"], top))
        clear(top, "out", ".boardrig")
    theirs = statistics.median(map(sum, peers))
    parts = " + ".join(f"{statistics.median(part):.2f}" for part in zip(*peers, strict=True))
    print(f"{files} files, {args.base_megabytes} MB, medians of {args.rounds} rounds")
    met = []
    for name, builds in [("first change", firsts), ("next change", seconds)]:
        ours = statistics.median(one.seconds for one in builds)
        detail = f"{ours:.2f} s against {theirs:.2f} s ({parts})"
        met.append(goal(f"{name} / copying and hashing", ours / theirs, 1.5, "", detail))
    return [*met, goal("change memory", max(one.peak_mb for one in firsts + seconds), 300, " MB")]


SHAPES = {"root-filesystem": root_filesystem, "small-files": small_files, "changed-base": changed_base}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=", ".join(SHAPES))
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--megabytes", type=int, default=300)
    parser.add_argument("--base-megabytes", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.shapes) - set(SHAPES):
        parser.error(f"there is no shape {', '.join(sorted(unknown))}")
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    met = []
    for name in args.shapes or SHAPES:
        print(f"-- {name}", flush=True)
        with tempfile.TemporaryDirectory(prefix="boardrig-bench-") as folder:
            top = Path(folder)
            (top / "images").mkdir()
            (top / "boardrig.yaml").write_text("format: 1\n")
            met += SHAPES[name](top, args)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
