#!/usr/bin/env python3
"""Stands in for the vendors' programs that cannot run here, under the name that it is called by.

Those that simulate compute the model `hues` from the files and settings that they are given, so that a wrong layout,
colour order or scale shows in the scores.
"""

import json
import struct
import sys
import tarfile
from pathlib import Path

name, words = Path(sys.argv[0]).name, sys.argv[1:]
with Path(__file__).resolve().with_name("calls").open("a") as calls:
    print(name, *words, file=calls)
HUES = [[-1, -1, 1], [-1, 1, 1], [-1, 1, -1], [1, -1, 1], [1, -1, -1], [1, 1, -1]]


def after(flag):
    joined = [word.split("=", 1)[1] for word in words if word.startswith(flag + "=")]
    return joined[0] if joined else words[words.index(flag) + 1]


def mean(values):
    return sum(values) / len(values)


def scores(rgb, means, deviations):
    normalised = [(value - m) / d for value, m, d in zip(rgb, means, deviations, strict=True)]
    return [sum(w * value for w, value in zip(hue, normalised, strict=True)) for hue in HUES]


def write(path, content=b"stub"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


def hb_mapper():
    config = Path(after("--config")).read_text()
    # The floats of `hues`, and of the colour and grey models of npus/maps.py.
    sizes = [file.stat().st_size // 4 for file in Path("calibration").iterdir()]
    assert sizes in ([3 * 8 * 8] * 24, [3 * 6 * 10] * 24, [6 * 10] * 24)
    write("work/model.bin", config.encode())
    for file in ("hb_mapper_makertbin.log", "work/model_quantized_model.onnx", "work/model_calibrated_model.onnx"):
        write(file, b"")
    print("Node ON Subgraph Type\n/hue/Conv BPU id(0) HzSQuantizedConv")


def hrt_model_exec():
    assert words == ["--version"]
    print("[BPU_PLAT]BPU Platform Version(1.3.6)!\n[DNN] Runtime version = 1.24.5_(3.15.55 HBRT)")


def axera(model, inputs, outputs, listing):
    config = json.loads(Path(model).read_text())
    (data,), (source,) = config["quant"]["input_configs"], config["input_processors"]
    assert (source["src_layout"], source["src_dtype"], source["src_format"]) == ("NHWC", "U8", "RGB")
    for sample in Path(listing).read_text().split():
        pixels = Path(inputs, sample, "image.bin").read_bytes()
        result = scores([mean(pixels[c::3]) for c in range(3)], data["calibration_mean"], data["calibration_std"])
        write(Path(outputs, sample, "scores.bin"), struct.pack("6f", *result))


def pulsar2_layers(folder, layer_configs):
    """The per-layer files of Axera's manual. Only nodes with weights are listed, and a Gemm is renamed."""
    types = {one["layer_name"]: one["data_type"] for one in layer_configs}
    configs, table = {}, ["┃ Operator ┃ Type ┃ Output Tensor ┃ Shape ┃ DType ┃ QDType ┃ Cosin ┃ MSE ┃"]
    for node in json.loads(Path("network.json").read_bytes())["nodes"]:
        if node["op"] in ("Conv", "Gemm"):
            name = node["name"] if node["op"] == "Conv" else f"op_{len(configs)}:onnx.FullyConnected"
            (source, weights, *_), (output,) = node["inputs"], node["outputs"]
            configs[name] = {
                source: {"bit_width": int(types.get(name, "U8").lstrip("USFP")), "state": "OVERLAPPED"},
                weights: {"bit_width": 8, "state": "BAKED"},
                output: {"bit_width": 8, "state": "ACTIVATED"},
            }
            table += ["├─┤", f"│ {name} │ AxQuantizedConv │ {output} │ (1, 6) │ FP32 │ U8 │ 0.99900 │ 0.00020 │"]
    write(folder / "quant_axmodel.json", json.dumps({"tensor_configs": configs}).encode())
    write(folder / "debug/precision_analysis_table.txt", "\n".join(table).encode())


def pulsar2():
    if words[0] == "run":
        return axera(*map(after, ["--model", "--input_dir", "--output_dir", "--list"]))
    config = Path(after("--config")).read_bytes()
    (data,) = json.loads(config)["quant"]["input_configs"]
    with tarfile.open(data["calibration_dataset"]) as archive:
        assert len(archive.getnames()) == data["calibration_size"] == 24
    write(Path(after("--output_dir"), after("--output_name")), config)
    pulsar2_layers(Path(after("--output_dir"), "quant"), json.loads(config)["quant"]["layer_configs"])
    print("subgraph [0], group: 0, type: GraphType.NPU")


def benchmark_model():
    assert Path(after("--graph")).exists()
    print("Inference (avg): 4500")


def hailortcli():
    if words == ["--version"]:
        return print("HailoRT-CLI version 4.20.0")
    assert Path(words[1]).exists()
    print("Summary\nFPS     (hw_only) = 180.0\nLatency (hw) = 5.5 ms")


def benchncnn():
    assert Path(after("param")).exists() and after("shape") == "[8,8,3]" and words[5].startswith("param=")
    print("model.param  min =    7.00  max =    8.00  avg =    7.50", file=sys.stderr)


def petalinux_util():
    if words == ["--help"]:
        print("petalinux-util --webtalk <on|off>")
    else:
        write(f"{Path.home()}/webtalk", after("--webtalk").encode())


def petalinux_create():
    assert (Path.home() / "webtalk").read_text() == "off"
    if after("-t") == "project":
        for file in ("configs/config", "meta-user/recipes-bsp/device-tree/files/system-user.dtsi"):
            write(f"{after('--name')}/project-spec/{file}", b"")
    else:
        write(f"project-spec/meta-user/recipes-modules/{after('--name')}/files/Makefile")


def petalinux_config():
    assert "--silentconfig" in words and Path("project-spec").is_dir()


def petalinux_build():
    project = b"".join(file.read_bytes() for file in sorted(Path("project-spec").rglob("*")) if file.is_file())
    for file in ("zynq_fsbl.elf", "system.bit", "image.ub", "boot.scr", "system.dtb", "rootfs.tar.gz"):
        write(f"images/linux/{file}", project)


def petalinux_package():
    write("images/linux/BOOT.BIN", Path(after("--fsbl")).read_bytes() + Path(after("--fpga")).read_bytes())


globals()[name.replace("-", "_")]()
