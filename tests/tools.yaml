# How `tests/run` gets these programs on a machine that lacks them.
kind: toolchain
name: conda-forge
conda: {packages: [micromamba=2.9.0, cargo-nextest=0.9.132]}
---
kind: step
name: bin
toolchain: conda-forge
run: cp "$CONDA_PREFIX/bin/micromamba" "$CONDA_PREFIX/bin/cargo-nextest" {{ out }}
