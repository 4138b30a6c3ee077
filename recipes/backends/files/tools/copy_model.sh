#!/bin/sh
# copy_model.sh MODEL FOLDER [WEIGHTS...]: copies an ONNX file to FOLDER/model.onnx, with its external weight files.
# Inputs may be links, which onnx refuses as weight files, and converters write beside the model that they read.
set -eu
model=$1 folder=$2
shift 2
mkdir -p "$folder"
cp "$model" "$folder/model.onnx"
chmod u+w "$folder/model.onnx"
for name; do
    mkdir -p "$(dirname "$folder/$name")"
    cp "$(dirname "$model")/$name" "$folder/$name"
done
