"""Stands in for the `trtexec` of the TensorRT in $TRTEXEC_VERSION, such as 8502, and computes with ONNX Runtime.

Its options, files and log lines follow those of NVIDIA's samples 8.5, 8.6 and 10.3. The engine is the ONNX file.
"""

import os
import sys
from pathlib import Path

version = int(os.environ["TRTEXEC_VERSION"])
banner = f"TensorRT.trtexec [TensorRT v{version}] # trtexec {' '.join(sys.argv[1:])}"
options = dict(word.partition("=")[::2] for word in sys.argv[1:])
KNOWN = "onnx fp16 noTF32 saveEngine loadEngine warmUp duration iterations noDataTransfers loadInputs exportOutput exportTimes"
KNOWN += " buildOnly" * (version < 10000) + " skipInference dumpRawBindingsToFile" * (version >= 8600)
TYPES = {"float": "float32", "double": "float32", "int64": "int64" if version >= 9000 else "int32"}


def fail(message):
    print(f"[E] {message}\n&&&& FAILED {banner}")
    sys.exit(1)


def feeds(session):
    import numpy as np

    files = {}
    for pair in filter(None, options.get("--loadInputs", "").split(",")):
        name, _, path = pair.rpartition(":")
        files[name.strip("'")] = path
    for given in session.get_inputs():
        element = given.type[len("tensor(") : -1]
        bound = np.ones(given.shape, TYPES.get(element, element))
        if given.name in files:
            print(f"[I] Using values loaded from {files[given.name]} for input {given.name}")
            data = Path(files[given.name]).read_bytes()
            if len(data) < bound.nbytes or (version >= 10000 and len(data) not in (bound.nbytes, 2 * bound.nbytes)):
                fail("Unexpected file size for input file")
            bound = np.frombuffer(data, bound.dtype, bound.size).reshape(bound.shape)
        else:
            print(f"[I] Using random values for input {given.name}")
        yield given.name, bound.astype({"float": "float32"}.get(element, element))


def printed(value):
    kind = value.dtype.name
    return chr(value) if kind == "uint8" else f"{value:g}" if kind.startswith("float") else str(int(value))


def export_outputs(engine):
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(engine, settings)
    outputs = zip(session.get_outputs(), session.run(None, dict(feeds(session))), strict=True)
    with open(options["--exportOutput"], "w", encoding="latin-1") as file:
        print("[", file=file)
        # They come out of an unordered map.
        for index, (output, values) in enumerate(reversed(list(outputs))):
            print(f'{", " if index else "  "}{{ "name" : "{output.name}"', file=file)
            print(f'  , "dimensions" : "{"x".join(map(str, values.shape))}"', file=file)
            print(f'  , "values" : [ {", ".join(map(printed, values.ravel()))} ]\n  }}', file=file)
        print("]", file=file)


def main():
    print(f"&&&& RUNNING {banner}")
    if "--help" in options:
        return
    for option in options:
        if option[2:] not in KNOWN.split():
            fail(f"Unknown option: {option}")
    engine = Path(options.get("--onnx") or options["--loadEngine"]).read_bytes()
    if "--saveEngine" in options:
        Path(options["--saveEngine"]).write_bytes(engine)
    copies = "--noDataTransfers" not in options
    print(f"[I] Data transfers: {'Enabled' if copies else 'Disabled'}")
    if "--exportOutput" in options:
        export_outputs(engine)
    # The mean is 3.5 ms and the median 3, and copies take one more.
    runs = [3, 2.5, 5]
    print(
        f"[I] Throughput: 280 qps\n[I] Latency: min = {2.5 + copies} ms, max = {5 + copies} ms, mean = {3.5 + copies} ms"
    )
    print("[I] GPU Compute Time: min = 2.5 ms, max = 5 ms, mean = 3.5 ms")
    if "--exportTimes" in options:
        rows = [
            f'{{ "startComputeMs" : 501, "computeMs" : {ms}, "d2hMs" : 0, "latencyMs" : {ms + copies} }}\n'
            for ms in runs
        ]
        Path(options["--exportTimes"]).write_text(f"[\n  {', '.join(rows)}]\n")
    print(f"&&&& PASSED {banner}")


main()
