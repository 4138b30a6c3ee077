"""emulate.py CONVERTED SAMPLES OUT: runs all samples through one `tensil emulate`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from interchange import Array, Samples, write_outputs
from vectors import Compiled


def main() -> None:
    model, samples = Compiled(sys.argv[1]), Samples(sys.argv[2])
    given = Path("input.csv").resolve()
    results = [Path(f"output{index}.csv").resolve() for index in range(len(model.pieces))]
    vectors = np.concatenate([model.input_vectors(samples.input.normalised(sample)) for sample in samples])
    np.savetxt(given, vectors, "%.7g", ",")
    files = ["-i", str(given), "-o", ",".join(map(str, results))]
    # The manifest names its program and weights relative to the working folder.
    command = ["tensil", "emulate", "-m", model.manifest.name, *files, "-r", str(len(samples))]
    subprocess.run(command, cwd=model.manifest.parent, check=True)
    pieces: dict[str, list[Array]] = {}
    for name, result in zip(model.pieces, results, strict=True):
        values = np.array(result.read_text().replace(",", " ").split(), np.float32)
        pieces.setdefault(name, []).append(values.reshape(len(samples), -1))
    joined = [np.concatenate(pieces[name], axis=1) for name in model.output_names]
    for run in range(len(samples)):
        write_outputs(sys.argv[3], [[model.output(index, vectors[run]) for index, vectors in enumerate(joined)]])


if __name__ == "__main__":
    main()
