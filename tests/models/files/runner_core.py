"""runner_core.py COMMAND...: holds a runner with the runtime `echo.c` to NumPy, and gives it bad input."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensors
from interchange import Samples

SCALES = np.float32([0.5, 0.037, 3]).reshape(3, 1, 1)
ZERO_POINTS = np.float32([0, 7, 100]).reshape(3, 1, 1)
random = np.random.RandomState(1)


def fresh(name):
    shutil.rmtree(name, ignore_errors=True)
    Path(name).mkdir()
    return Path(name)


def samples_of(values, **stated):
    folder = fresh("samples")
    one = {"name": "an input:0 ", "shape": [1, *values.shape[1:]], "type": values.dtype.name, "layout": "nchw"}
    one |= {"color": "none", "resize": "stretch", "crop": 1, "mean": [0], "std": [1]}
    one |= dict.fromkeys(["fill", "limit", "quantization"]) | stated
    np.save(folder / "samples.npy", values)
    (folder / "preprocess.json").write_text(json.dumps({"inputs": [one], "count": len(values), "batch": 1}))
    tensors.describe(Samples(folder))
    return Samples(folder)


def run(*arguments):
    done = subprocess.run([*sys.argv[1:], *arguments], capture_output=True, text=True, check=False)
    assert "Sanitizer" not in done.stderr and "runtime error" not in done.stderr, done.stderr
    return done


def infer(folder, *settings):
    fresh("got")
    done = run("infer", "model", str(folder), "got", *settings)
    assert done.returncode == 0, done.stderr
    return [np.fromfile(f"got/output{index}.f32", "<f4") for index in range(2)]


def same(got, wanted, what):
    with np.errstate(over="ignore"):
        assert np.array_equal(got, np.asarray(wanted).astype("<f4").ravel(), equal_nan=True), what


def refused(cause, *arguments):
    done = run(*arguments)
    assert done.returncode == 1 and done.stderr.startswith("error: ") and cause in done.stderr, (cause, done)


def every_type_is_read():
    for name in ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]:
        values = np.frombuffer(random.bytes(2 * 3 * 4 * 5 * np.dtype(name).itemsize), name).reshape(2, 3, 4, 5)
        for got in infer(samples_of(values).folder, "--set", f"stored={name}"):
            same(got, values, name)
    values = random.rand(2, 3, 4, 5) > 0.5
    same(infer(samples_of(values).folder)[1], values, "bool")


def halves_are_numpys():
    halves = np.arange(65536, dtype=np.uint16).view(np.float16).reshape(1, 4, 128, 128)
    same(infer(samples_of(halves).folder)[1], halves, "from halves")
    finite = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
    ties = (finite[1:] + finite[:-1]) / 2
    ends = np.float32([65519.99, 65520, -1e9, np.inf, np.nan, 1e-10])
    values = np.concatenate([finite, ties, np.nextafter(ties, np.inf), ends]).reshape(1, 1, 1, -1)
    with np.errstate(over="ignore"):
        same(infer(samples_of(values).folder, "--set", "stored=float16")[1], values.astype(np.float16), "to halves")


def quantising_rounds_to_even_and_clips():
    values = (random.randint(-2000, 2000, (3, 3, 7, 5)) / 4).astype(np.float32)
    for name in ["int8", "uint8", "int16", "int32"]:
        steps = (np.round(values / SCALES) + ZERO_POINTS).clip(np.iinfo(name).min, np.iinfo(name).max)
        got = infer(samples_of(values).folder, "--set", f"stored={name}", "--set", "scaled=yes")[1]
        same(got, (steps - ZERO_POINTS) * SCALES, name)


def samples_arrive_as_the_float_model_gets_them():
    pixels = random.randint(0, 256, (3, 3, 4, 6)).astype(np.uint8)
    scaled = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
    quantised = {"std": [255], "quantization": {"scale": 0.005, "zero_point": -100}}
    for values, stated in [
        (pixels, {"color": "rgb", "type": "float32"} | scaled),
        (pixels, {"color": "rgb", "type": "float16"} | scaled),
        (pixels, {"color": "rgb", "type": "int8"} | quantised),
        (pixels, {"color": "rgb", "type": "int8"}),
        (pixels, {"color": "rgb"}),
        (np.moveaxis(pixels, 1, -1).copy(), {"color": "rgb", "type": "float32", "layout": "nhwc"} | scaled),
        (pixels.astype(np.float32), scaled),
        (pixels.astype(np.float32), {"type": "int8"} | quantised),
    ]:
        samples = samples_of(values, **stated)
        same(infer(samples.folder)[0], [samples.input.normalised(sample) for sample in samples], stated)
    assert Path("got/lengths.txt").read_text() == "72 72\n" * 3
    samples = samples_of(pixels, color="rgb", type="float32", **scaled)
    for values in ["normalised", "uint8", "float32"]:
        for layout in ["model", "nhwc"]:
            form = tensors.Form(values, layout)
            tensors.pack(samples, form, fresh("packed"))
            same(infer("packed")[0], [form.of(samples.input, sample) for sample in samples], form)
            assert Path("packed/input0.bin").stat().st_size == pixels.size


def runs_are_counted():
    samples_of(np.zeros((2, 3, 2, 2), np.float32))
    for options, count in [(["--runs", "7", "--warmup", "2"], 9), (["--runs", "1", "--warmup", "0"], 1), ([], 203)]:
        printed = run("time", "model", "samples", *options).stdout
        assert printed.count("run: inference ") == count and f"closed after {count} runs" in printed, printed


def bad_input_is_refused():
    samples_of(np.zeros((2, 3, 2, 2), np.uint8), color="rgb", type="float32")
    for cause, arguments in [
        ("usage", []),
        ("usage", ["infer", "model", "samples"]),
        ("`runs` is a whole number from 1, not `0`", ["time", "model", "samples", "--runs", "0"]),
        ("`threads` is a whole number from 1, not `2x`", ["time", "model", "samples", "--threads", "2x"]),
        ("does not read `--set stord=int8`", ["time", "model", "samples", "--set", "stord=int8"]),
        ("cannot read absent/tensors.txt", ["time", "model", "absent"]),
        ("cannot write absent/output0.f32", ["infer", "model", "samples", "absent"]),
    ]:
        refused(cause, *arguments)
    whole = Path("samples/tensors.txt").read_text()
    for cause, old, new in [
        ("ends before its last sample", "2 1\n", "3 1\n"),
        ("is not as", "2 1\n", "2 2\n"),
        ("is not as", "table0.bin 1", "table0.bin 9"),
        ("is not as", "4 1 3 2 2", "4 1 4 2 2"),
        ("cannot feed an input of the type complex64", "float32", "complex64"),
        ("too large", "4 1 3 2 2", "4 4294967295 4294967295 4294967295 2"),
    ]:
        assert old in whole
        Path("samples/tensors.txt").write_text(whole.replace(old, new))
        refused(cause, "infer", "model", "samples", str(fresh("got")))


every_type_is_read()
halves_are_numpys()
quantising_rounds_to_even_and_clips()
samples_arrive_as_the_float_model_gets_them()
runs_are_counted()
bad_input_is_refused()
