#!/bin/sh
# join.sh LIST OUTPUT_NAMES RESULTS OUT: joins each output's files, which `pulsar2 run` names after the tensor.
set -eu
index=0
while read -r name; do
    while read -r sample; do cat "$3/$sample/$name"; done <"$1" >"$4/output$index.f32"
    index=$((index + 1))
done <"$2"
