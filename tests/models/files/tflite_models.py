"""tflite_models.py OUT: small .tflite files, written without a converter.

All but `where` are the network of `twin` in runtime_models.py: a 1 x 1 convolution that gives each colour its neighbour's value,
and the mean of each channel. Here the channels are last, the batch is dynamic, and the outputs are in the other order.
"""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

TYPES, CODES, OPTIONS = schema.TensorType, schema.BuiltinOperator, schema.BuiltinOptions


def filled(made, **fields):
    vars(made).update(fields)
    return made


def network(is_int8, first_code=CODES.CONV_2D):
    buffers = [schema.BufferT()]

    def tensor(name, shape, element, scale=None, zero_point=0, values=None):
        made = filled(schema.TensorT(), name=name, shape=[abs(size) for size in shape], type=element)
        if values is None:
            made.shapeSignature = shape
        else:
            made.buffer = len(buffers)
            buffers.append(filled(schema.BufferT(), data=np.frombuffer(values.tobytes(), np.uint8)))
        if is_int8 and scale:
            made.quantization = filled(schema.QuantizationParametersT(), scale=[scale], zeroPoint=[zero_point])
        return made

    real = TYPES.INT8 if is_int8 else TYPES.FLOAT32
    shift = np.roll(np.eye(3), 1, axis=1)
    weights = (127 * shift).astype(np.int8) if is_int8 else shift.astype(np.float32)
    tensors = [
        tensor("pixels", [-1, 3, 3, 3], real, 1 / 255, -128),
        tensor("weights", [3, 1, 1, 3], real, 1 / 127, values=weights),
        tensor("bias", [3], TYPES.INT32 if is_int8 else real, 1 / 255 / 127, values=np.zeros(3, np.int32)),
        tensor("Identity_1", [-1, 3, 3, 3], real, 1 / 200, -100),
        tensor("axes", [2], TYPES.INT32, values=np.int32([1, 2])),
        tensor("Identity", [-1, 3], real, 1 / 220, -120),
    ]
    strides = filled(schema.Conv2DOptionsT(), strideW=1, strideH=1)
    convolution = filled(schema.OperatorT(), opcodeIndex=0, inputs=[0, 1, 2], outputs=[3])
    filled(convolution, builtinOptionsType=OPTIONS.Conv2DOptions, builtinOptions=strides)
    mean = filled(schema.OperatorT(), opcodeIndex=1, inputs=[3, 4], outputs=[5])
    filled(mean, builtinOptionsType=OPTIONS.ReducerOptions, builtinOptions=schema.ReducerOptionsT())
    codes = [
        filled(schema.OperatorCodeT(), builtinCode=code, deprecatedBuiltinCode=code)
        for code in (first_code, CODES.MEAN)
    ]
    if first_code == CODES.CUSTOM:
        codes[0].customCode = "edgetpu-custom-op"
    graph = filled(schema.SubGraphT(), tensors=tensors, inputs=[0], outputs=[5, 3], operators=[convolution, mean])
    return filled(schema.ModelT(), version=3, operatorCodes=codes, subgraphs=[graph], buffers=buffers)


def sized_by_data():
    """Where its input is not zero."""
    values = filled(schema.TensorT(), name="values", shape=[1, 6], type=TYPES.FLOAT32)
    places = filled(schema.TensorT(), name="places", shape=[1, 2], shapeSignature=[-1, 2], type=TYPES.INT64)
    operator = filled(schema.OperatorT(), opcodeIndex=0, inputs=[0], outputs=[1])
    graph = filled(schema.SubGraphT(), tensors=[values, places], inputs=[0], outputs=[1], operators=[operator])
    code = filled(schema.OperatorCodeT(), builtinCode=CODES.WHERE, deprecatedBuiltinCode=CODES.WHERE)
    return filled(schema.ModelT(), version=3, operatorCodes=[code], subgraphs=[graph], buffers=[schema.BufferT()])


out = Path(sys.argv[1])
flatbuffer_utils.write_model(network(is_int8=True), out / "int8.tflite")
flatbuffer_utils.write_model(network(is_int8=False), out / "float.tflite")
flatbuffer_utils.write_model(network(is_int8=True, first_code=CODES.CUSTOM), out / "edgetpu.tflite")
flatbuffer_utils.write_model(sized_by_data(), out / "where.tflite")
