"""Cuts partitions out of a built image, and has RAUC pack and sign them."""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

# RAUC chooses how to write a slot by the ending of its file.
ENDINGS = {"ext4": "ext4", "fat": "vfat"}
PIECE = 1 << 20


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    for name in ["out", "compatible", "version", "format", "image", "certificate", "intermediate", "keyring"]:
        parser.add_argument(f"--{name}")
    parser.add_argument("--slot", nargs=2, action="append", dest="slots")
    arguments = parser.parse_args()
    for kind, names in [("inputs", ["image", "certificate"]), ("params", ["compatible", "slots"])]:
        for name in names:
            if not getattr(arguments, name):
                sys.exit(f"the step needs `{name}` among its `{kind}`")
    if arguments.format not in ["verity", "plain", "crypt"]:
        sys.exit(f"RAUC has no format `{arguments.format}`; use verity, plain or crypt")
    return arguments


def manifest_line(key: str, value: str) -> str:
    """A line of a GLib key file, in which a backslash is an escape."""
    if not value.isprintable():
        sys.exit(f"`{key}` must be one line of text")
    return key + "=" + value.replace("\\", "\\\\")


def cut(image: Path, partition: dict[str, Any], to: Path) -> None:
    """Copies a partition, with holes for its zeros."""
    with open(image, "rb") as source, open(to, "wb") as target:
        source.seek(partition["offset"])
        for done in range(0, partition["size"], PIECE):
            wanted = min(PIECE, partition["size"] - done)
            piece = source.read(wanted)
            if len(piece) != wanted:
                sys.exit(f"{image.name} ends inside partition `{partition['name']}`")
            if piece.count(0) != wanted:
                target.seek(done)
                target.write(piece)
        target.truncate(partition["size"])


def fill(content: Path, arguments: argparse.Namespace) -> None:
    """Puts the slots' files and RAUC's manifest into a new folder."""
    manifests = list(Path(arguments.image).glob("*.manifest.json"))
    if len(manifests) != 1:
        sys.exit("the input `image` must name one image recipe as a whole, such as `image/golden`")
    manifest = json.loads(manifests[0].read_text())
    image = manifests[0].with_name(manifests[0].name[: -len(".manifest.json")] + ".img")
    lines = ["[update]", manifest_line("compatible", arguments.compatible), f"build={manifest['identity']}"]
    if arguments.version:
        lines.append(manifest_line("version", arguments.version))
    lines += ["[bundle]", f"format={arguments.format}"]
    content.mkdir()
    for slot_class, name in arguments.slots:
        if not re.fullmatch(r"[\w-]+", slot_class):
            sys.exit(f"`{slot_class}` cannot be a slot class; use letters, digits, `-` and `_`")
        found = [partition for partition in manifest["partitions"] if partition["name"] == name]
        if len(found) != 1:
            names = ", ".join(partition["name"] for partition in manifest["partitions"])
            sys.exit(f"slot `{slot_class}` needs one partition `{name}`, and the image has: {names}")
        file = f"{slot_class}.{ENDINGS.get(found[0]['filesystem'], 'img')}"
        cut(image, found[0], content / file)
        lines += [f"[image.{slot_class}]", f"filename={file}"]
    (content / "manifest.raucm").write_text("\n".join(lines) + "\n", encoding="utf-8")


def main() -> None:
    arguments = parse_arguments()
    fill(Path("content"), arguments)
    # The key stays in memory, so that not even a killed build leaves it on a disk.
    key = os.environ.pop("RAUC_KEY")
    in_memory = os.memfd_create("key")
    os.write(in_memory, key.encode() + b"\n")
    key_option = key.strip() if key.startswith("pkcs11:") else f"/proc/self/fd/{in_memory}"
    command = ["rauc", "bundle", f"--cert={arguments.certificate}", f"--key={key_option}"]
    if arguments.intermediate:
        command.append(f"--intermediate={arguments.intermediate}")
    if arguments.keyring:
        command.append(f"--signing-keyring={arguments.keyring}")
    sys.exit(subprocess.run([*command, "content", arguments.out], check=False, pass_fds=[in_memory]).returncode)


main()
