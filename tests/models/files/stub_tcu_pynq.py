"""Stands in for PYNQ and for the modules of Tensil's driver. Each access to the accelerator is logged to $TCU_LOG."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import stub_tensil

PROBE = b"probe"


def log(event):
    with open(os.environ["TCU_LOG"], "a") as file:
        print(event, file=file)


def model_from_json(text):
    return json.loads(text, object_hook=lambda keys: SimpleNamespace(**keys))


class Overlay:
    def __init__(self, bitstream):
        assert Path(bitstream).is_file()
        self.axi_dma_0 = object()


class Memory:
    def __init__(self):
        self.values = np.zeros(1 << 20, np.uint16)

    def write(self, offset, data):
        assert data.dtype == np.uint16
        log("write")
        self.values[offset : offset + data.size] = data.ravel()

    def read(self, offset, size):
        log("read")
        return self.values[offset : offset + size].copy()


class Driver:
    def __init__(self, arch, dma):
        self.arch = arch
        self.dram0 = Memory()
        self.layout = SimpleNamespace(to_bytes=bytes, instruction_size_bytes=8)
        self.instruction_stream = SimpleNamespace(write=self.start)
        self.is_probe_reset = False

    def load_model(self, path):
        self.manifest = json.loads(Path(path).read_text())
        self.model = model_from_json(Path(path).read_text())
        assert self.model.arch == self.arch, "model requires another architecture"
        self.program = Path(path).with_name(self.model.prog.file_name).read_bytes()

    def scalar_address(self, vector):
        return vector * self.arch.array_size

    def to_fixed(self, values):
        return np.round(values * 256) % 65536

    def from_fixed(self, values):
        return values.view(np.int16) / 256

    def prepare_flush_probe(self):
        self.is_probe_reset = True
        return [PROBE]

    def start(self, program, align):
        assert program == self.program + PROBE and align == 8

    def wait_for_flush(self):
        """Only now are the outputs there. With a probe that was not reset, the real one would return at once."""
        assert self.is_probe_reset
        self.is_probe_reset = False
        log("run")
        memory = self.dram0.values.reshape(-1, self.arch.array_size)
        given = self.from_fixed(memory[: self.model.inputs[0].size])
        for piece, vectors in zip(self.model.outputs, stub_tensil.run(self.manifest, self.program, given), strict=True):
            memory[piece.base : piece.base + piece.size] = self.to_fixed(vectors)
