"""Writes models that no recipe describes into the folder argv[1]. Their labels are their own answers."""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

out = Path(sys.argv[1])
generator = np.random.RandomState(0)
node = helper.make_node
value = helper.make_tensor_value_info
COUNT = 30


def weights(*shape):
    return generator.standard_normal(shape).astype(np.float32)


def save(name, nodes, inputs, constants, output=(TensorProto.FLOAT, None), **options):
    arrays = [numpy_helper.from_array(array, key) for key, array in constants.items()]
    graph = helper.make_graph(nodes, "g", inputs, [value("y", *output)], arrays)
    (out / name).parent.mkdir(exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), out / name, **options)


def label(name, model, feeds):
    session = onnxruntime.InferenceSession(out / model)
    np.save(out / f"{name}-labels.npy", np.concatenate([session.run(None, feed)[0].argmax(1) for feed in feeds])[:COUNT])


# Token numbers and a mask, of any length.
tokens = [value(name, TensorProto.INT64, ["batch", "tokens"]) for name in ("ids", "mask")]
nodes = [
    node("Gather", ["table", "ids"], ["rows"]),
    node("Cast", ["mask"], ["keep"], to=TensorProto.FLOAT),
    node("Einsum", ["rows", "keep"], ["sum"], equation="btd,bt->bd"),
    node("MatMul", ["sum", "w"], ["y"]),
]
save("text.onnx", nodes, tokens, {"table": weights(50, 8), "w": weights(8, 4)})
ids, mask = generator.randint(0, 50, (COUNT, 6)), generator.randint(0, 2, (COUNT, 6))
np.save(out / "ids.npy", ids)
np.save(out / "ids-too-large.npy", ids + 40)
np.savez(out / "text.npz", ids=ids, mask=mask)
label("text", "text.onnx", [{"ids": ids, "mask": mask}])
label("ids", "text.onnx", [{"ids": ids, "mask": np.ones_like(ids)}])

# Pixels with the channels last, which the model scales itself, four at a time.
nodes = [
    node("Cast", ["x"], ["real"], to=TensorProto.FLOAT),
    node("Sub", ["real", "half"], ["centred"]),
    node("Flatten", ["centred"], ["flat"]),
    node("MatMul", ["flat", "w"], ["y"]),
]
save("camera.onnx", nodes, [value("x", TensorProto.UINT8, [4, 5, 6, 3])], {"half": np.float32(128), "w": weights(90, 5)})
frames = generator.randint(0, 256, (COUNT + 2, 5, 6, 3), np.uint8)
np.save(out / "camera.npy", frames[:COUNT])
label("camera", "camera.onnx", [{"x": batch} for batch in frames.reshape(-1, 4, 5, 6, 3)])

# A spectrogram has an image's shape, and fractions for values.
dense = [node("Flatten", ["x"], ["flat"]), node("MatMul", ["flat", "w"], ["y"])]
spectrum, w = [value("x", TensorProto.FLOAT, ["n", 1, 6, 7])], weights(42, 4)
w -= w.mean(0)
save("spectrum.onnx", dense, spectrum, {"w": w})
spectra = generator.exponential(0.8, (COUNT, 1, 6, 7)).astype(np.float32)
np.save(out / "spectrum.npy", spectra)
label("spectrum", "spectrum.onnx", [{"x": spectra}])
for name, values in [("apart", w), ("apart-wrong", np.roll(w, 1, 1))]:
    save(f"{name}/net.onnx", dense, spectrum, {"w": values}, save_as_external_data=True, location="w.bin", size_threshold=0)
quantization.quantize_dynamic(out / "spectrum.onnx", out / "quantised.onnx")

save("words.onnx", [node("Identity", ["x"], ["y"])], [value("x", TensorProto.STRING, [1])], {}, (TensorProto.STRING, [1]))
