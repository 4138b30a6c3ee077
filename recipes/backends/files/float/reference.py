"""reference.py MODEL SAMPLES OUT: the float model's outputs. As .npy files they also give the shapes."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from interchange import Samples

# Scoring holds them in memory, twice.
MOST_VALUES = 1 << 30


def main() -> None:
    model, folder, out = sys.argv[1:]
    samples = Samples(folder)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    arrays = []
    for row, feed in enumerate(samples.feeds()):
        outputs = session.run(None, feed)
        if len(samples) > (most := MOST_VALUES // max(1, sum(output.size for output in outputs))):
            sys.exit(f"error: the outputs for {len(samples)} samples pass 4 GiB; give `accuracy` a `count` of {most}")
        for index, output in enumerate(outputs):
            if row == 0:
                shape = (len(samples), *output.shape[1 if output.shape[:1] == (1,) else 0 :])
                arrays.append(np.lib.format.open_memmap(Path(out, f"output{index}.npy"), "w+", np.float32, shape))
            if output.size != arrays[index][row].size:
                sys.exit(f"error: the shape of output {index} depends on the data; export the model without its NMS")
            arrays[index][row] = output.reshape(arrays[index].shape[1:])


if __name__ == "__main__":
    main()
