"""pack.py SAMPLES OUT OUTPUTS_JSON: writes a folder for each run, with the files that `trtexec --loadInputs` reads.

`load.txt` has that option's value. TensorRT 8 makes an int64 input int32, and would read half of an int64 file as that
without a word, so `load-int32.txt` names narrowed copies. `outputs.txt` has the outputs' names in the model's order.
"""

import json
import sys
from pathlib import Path

import numpy as np
from interchange import Samples


def main() -> None:
    samples, out = Samples(sys.argv[1]), Path(sys.argv[2])
    wide, narrow = [], []
    for index, one in enumerate(samples.inputs):
        if set(one.name) & set(",'\n"):
            sys.exit(
                f"error: trtexec cannot be given the input {one.name}, whose name has a comma or a quote; rename it"
            )
        wide.append(f"'{one.name}':{index}.bin")
        narrow.append(f"'{one.name}':{index}.int32.bin" if one.type == np.int64 else wide[-1])
    (out / "load.txt").write_text(",".join(wide))
    (out / "load-int32.txt").write_text(",".join(narrow))
    (out / "outputs.txt").write_text("".join(f"{output['name']}\n" for output in json.loads(sys.argv[3])))
    int32 = np.iinfo(np.int32)
    for run, feed in enumerate(samples.feeds()):
        folder = out / f"run{run}"
        folder.mkdir()
        for index, tensor in enumerate(feed.values()):
            # No version has float64.
            tensor.astype(np.float32 if tensor.dtype == np.float64 else tensor.dtype).tofile(folder / f"{index}.bin")
            if tensor.dtype == np.int64:
                tensor.clip(int32.min, int32.max).astype(np.int32).tofile(folder / f"{index}.int32.bin")


if __name__ == "__main__":
    main()
