"""pack_axera.py SAMPLES OUT: a folder for each sample and `list.txt`, as `pulsar2 run` reads them."""

from __future__ import annotations

import re
import sys
from pathlib import Path

from interchange import Samples


def file_name(tensor: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", tensor) + ".bin"


def main() -> None:
    samples, out = Samples(sys.argv[1]), Path(sys.argv[2])
    stated = samples.input
    for index, sample in enumerate(samples):
        (out / str(index)).mkdir(parents=True)
        packed = stated.nhwc(sample) if stated.is_image else stated.normalised(sample)
        packed.tofile(out / str(index) / file_name(stated.name))
    (out / "list.txt").write_text("".join(f"{index}\n" for index in range(len(samples))))


if __name__ == "__main__":
    main()
