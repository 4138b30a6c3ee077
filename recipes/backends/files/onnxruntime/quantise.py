"""quantise.py MODEL CALIBRATION OUT METHOD: static int8 quantisation, with weights scaled per channel."""

import sys

import onnx
import onnxruntime
from interchange import Array, Samples
from onnxruntime import quantization


class Reader:
    def __init__(self, samples: Samples) -> None:
        self.feeds = ({samples.input.name: samples.input.normalised(sample)} for sample in samples)

    def get_next(self) -> dict[str, Array] | None:
        return next(self.feeds, None)


def main() -> None:
    source, calibration, out, method = sys.argv[1:]
    model = onnx.load(source)
    # Below opset 13 the quantiser returns normally, and writes a file that will not load.
    if all(opset.version < 13 for opset in model.opset_import if opset.domain in ("", "ai.onnx")):
        model = onnx.version_converter.convert_version(model, 13)
    onnx.save(model, "float.onnx")
    quantization.quantize_static(
        "float.onnx",
        out,
        Reader(Samples(calibration)),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        # x86 processors without VNNI overflow on weights that use all 8 bits.
        reduce_range=True,
        calibrate_method=quantization.CalibrationMethod[method],
    )
    if all(node.op_type != "QuantizeLinear" for node in onnx.load(out).graph.node):
        sys.exit("error: no operator of this model was quantised")
    onnxruntime.InferenceSession(out, providers=["CPUExecutionProvider"])


if __name__ == "__main__":
    main()
