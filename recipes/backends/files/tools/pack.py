"""Writes samples in the form that a vendor's tool reads: one file for each, and `list.txt` with their names.

With `--for-runner` it writes them for the native runner instead.
"""

import argparse
from pathlib import Path

import numpy as np
import tensors
from interchange import Samples


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("samples")
    parser.add_argument("out", type=Path)
    parser.add_argument("--as", dest="form", required=True, choices=["uint8", "float32", "normalised", "nv12"])
    parser.add_argument("--layout", choices=["model", "nhwc"], default="model")
    parser.add_argument("--name", default="{index}.bin", help="a name that ends in .npy gives NumPy files")
    parser.add_argument("--joined", action="store_true", help="all samples in the one file `--name`")
    parser.add_argument("--for-runner", action="store_true")
    arguments = parser.parse_args()
    samples = Samples(arguments.samples)
    form = tensors.Form(arguments.form, arguments.layout)
    if arguments.for_runner:
        tensors.pack(samples, form, arguments.out)
        return
    names = []
    for index, stored in enumerate(samples):
        sample = form.of(samples.input, stored)
        names.append(arguments.name.replace("{index}", f"{index:06}"))
        path = arguments.out / names[-1]
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if arguments.joined else "xb") as file:
            if path.suffix == ".npy":
                np.save(file, sample)
            else:
                file.write(sample.tobytes())
    if not arguments.joined:
        (arguments.out / "list.txt").write_text("".join(f"{name.split('/')[0]}\n" for name in names))


if __name__ == "__main__":
    main()
