#!/bin/sh
# start.sh check | ACTION CONVERTED ARGUMENT...: runs a converted model on a board, and says in which arithmetic.
#
# The native runner gets $LIBRARY, or the library in $RUNTIME, or else looks for the board's. $PYTHON runs the board's
# own package instead. So does the package in $RUNTIME, if it is a version that has no library. With $TRACE,
# either also writes a profile into that folder.
set -eu
here=${0%/*}

has_flag() { grep -qw "$1" "${CPUINFO:-/proc/cpuinfo}" 2>/dev/null; }

# Without VNNI, x86 adds pairs of products in 16 bits, which 255 x 127 x 2 does not fit.
overflows_on_8_bits() { has_flag sse2 && ! has_flag avx_vnni && ! has_flag avx512_vnni; }

choose_model() {
    model=$1/model.onnx
    if [ -f "$1/alternative/7-bit.onnx" ] && overflows_on_8_bits; then
        model=$1/alternative/7-bit.onnx
        echo "arithmetic: 7-bit weights, since x86 without VNNI overflows on 8"
    elif [ -f "$1/alternative/7-bit.onnx" ]; then
        echo "arithmetic: 8-bit weights"
    elif [ "${PRECISION:-}" = fp16 ] && has_flag asimdhp; then
        echo "arithmetic: fp16 in the operators that have a kernel for it, and fp32 in the others"
    elif [ "${PRECISION:-}" = fp16 ]; then
        echo "arithmetic: fp32 in convolutions and dense layers, on weights that are stored as fp16"
    fi
}

action=$1 model=''
shift
if [ "$action" != check ]; then
    converted=$1
    shift
    choose_model "$converted"
fi
for sent in "${RUNTIME:-/nonexistent}"/libonnxruntime.so*; do
    [ ! -f "$sent" ] || : "${LIBRARY:=$sent}"
done
if [ -z "${PYTHON:-}" ] && { [ -n "${LIBRARY:-}" ] || [ ! -d "${RUNTIME:-/nonexistent}/packages/onnxruntime" ]; }; then
    exec sh "$TOOLS/runner.sh" "$action" ${model:+"$model"} "$@" ${LIBRARY:+--library "$LIBRARY"} \
        ${TRACE:+--set "trace=$TRACE"}
elif [ "$action" = check ]; then
    exec sh "$TOOLS/python.sh" -c 'import numpy, onnxruntime; print("runtime: onnxruntime", onnxruntime.__version__)'
fi
MODEL_FILE=$model exec sh "$TOOLS/python.sh" "$here/run_onnxruntime.py" "$action" "$converted" "$@"
