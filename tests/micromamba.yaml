# How `tests/run` gets micromamba on a machine that has none.
kind: toolchain
name: micromamba
conda: {packages: [micromamba=2.9.0]}
---
kind: step
name: micromamba
toolchain: micromamba
run: cp "$CONDA_PREFIX/bin/micromamba" {{ out }}
