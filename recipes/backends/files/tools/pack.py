"""Writes samples in the form that a vendor's tool reads: one file for each, and `list.txt` with their names."""

import argparse
from pathlib import Path

import numpy as np
from interchange import Samples


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("samples")
    parser.add_argument("out", type=Path)
    parser.add_argument("--as", dest="form", required=True, choices=["uint8", "float32", "normalised", "nv12"])
    parser.add_argument("--layout", choices=["model", "nhwc"], default="model")
    parser.add_argument("--name", default="{index}.bin", help="a name that ends in .npy gives NumPy files")
    parser.add_argument("--joined", action="store_true", help="all samples in the one file `--name`")
    arguments = parser.parse_args()
    samples = Samples(arguments.samples)
    stated = samples.input
    if arguments.form in ("uint8", "nv12") and not stated.is_image:
        raise SystemExit(f"error: {arguments.form} is for images, and input {stated.name} is not one")
    names = []
    for index, sample in enumerate(samples):
        if arguments.form == "nv12":
            sample = stated.nv12(sample)
        else:
            sample = stated.normalised(sample) if arguments.form == "normalised" else sample.astype(arguments.form)
            sample = stated.nhwc(sample) if arguments.layout == "nhwc" else sample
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
