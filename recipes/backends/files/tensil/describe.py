"""describe.py MODEL OUT: records the outputs' names and shapes, and prints the names as `tensil compile` takes them."""

import json
import sys
from pathlib import Path

import onnx


def main() -> None:
    graph = onnx.shape_inference.infer_shapes(onnx.load(sys.argv[1])).graph
    shapes = {output.name: [size.dim_value for size in output.type.tensor_type.shape.dim] for output in graph.output}
    Path(sys.argv[2]).write_text(json.dumps(shapes))
    print(",".join(shapes))


if __name__ == "__main__":
    main()
