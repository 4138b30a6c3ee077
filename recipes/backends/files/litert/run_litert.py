"""Times or runs a .tflite file with LiteRT on the CPU."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import ai_edge_litert
import harness
import mapping
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from interchange import Array, Input, Network
from mapping import Mapping


def open_file(path: str | Path, threads: int = 1, xnnpack: bool = True) -> Any:
    kernels = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(model_path=str(path), num_threads=threads, experimental_op_resolver_type=kernels)


class Session:
    """A file that takes the model's inputs and gives the model's outputs, whatever its own order, layout and types."""

    def __init__(self, interpreter: Any, places: Mapping, inputs: Sequence[Input]) -> None:
        self.interpreter = interpreter
        self.places = places
        self._place_of = {one.name: places.inputs[index] for index, one in enumerate(inputs)}
        self._set_dynamic_sizes(inputs)
        interpreter.allocate_tensors()
        self._inputs = interpreter.get_input_details()
        outputs = interpreter.get_output_details()
        self.output_details = [outputs[place.position] for place in places.outputs]
        self._fed = [
            (index, self._inputs[place.position]["index"])
            for index, place in enumerate(places.inputs)
            if place.position is not None
        ]
        self._read = [details["index"] for details in self.output_details]

    def _set_dynamic_sizes(self, inputs: Sequence[Input]) -> None:
        in_file = self.interpreter.get_input_details()
        for one in inputs:
            place = self._place_of[one.name]
            if place.position is not None and -1 in in_file[place.position]["shape_signature"]:
                details = in_file[place.position]
                self.interpreter.resize_tensor_input(details["index"], mapping.shape_in_file(one, place, details))

    def prepare(self, one: Input, sample: Array) -> Array:
        place = self._place_of[one.name]
        if place.position is None:
            return sample
        return mapping.to_file(one.normalised(sample), place, self._inputs[place.position])

    def run(self, *prepared: Array) -> Outputs:
        interpreter = self.interpreter
        for index, tensor in self._fed:
            interpreter.set_tensor(tensor, prepared[index])
        interpreter.invoke()
        return Outputs(self, [interpreter.get_tensor(tensor) for tensor in self._read].__getitem__)

    def place(self, one: Input, sample: Array) -> Array:
        """Prepares a sample and copies it in, so that a timed run need not."""
        tensor = self.prepare(one, sample)
        position = self._place_of[one.name].position
        if position is not None:
            self.interpreter.set_tensor(self._inputs[position]["index"], tensor)
        return tensor

    def timed_run(self) -> Callable[..., Outputs]:
        """The run call alone, on the inputs that were placed last. Its outputs are copied when they are read."""
        invoke = self.interpreter.invoke
        outputs = Outputs(self, lambda index: self.interpreter.get_tensor(self._read[index]))

        def run(*_: Array) -> Outputs:
            invoke()
            return outputs

        return run

    def run_afresh(self, *prepared: Array) -> Outputs:
        """A recurrent layer keeps its state between runs, and a sample's outputs must not depend on the one before."""
        self.interpreter.reset_all_variables()
        return self.run(*prepared)


class Outputs:
    """One run's outputs. Each is dequantised and laid out when it is read, which counts as postprocessing."""

    def __init__(self, session: Session, raw: Callable[[int], Array]) -> None:
        self._session = session
        self._raw = raw

    def __len__(self) -> int:
        return len(self._session.output_details)

    def __getitem__(self, index: int) -> Array:
        session = self._session
        return mapping.from_file(self._raw(index), session.places.outputs[index], session.output_details[index])

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))


class Runner:
    """What the harness calls. How a sample is prepared depends on the file that was loaded."""

    session: Session
    is_timed: bool

    def load(self, arguments: Namespace, *inputs: Input) -> Network:
        print(f"runtime: litert {ai_edge_litert.__version__}")
        interpreter = open_file(Path(arguments.model, "model.tflite"), arguments.threads)
        self.session = Session(interpreter, Mapping.read(arguments.model, interpreter), inputs)
        self.is_timed = arguments.action == "time"
        return cast(Network, self.session.timed_run() if self.is_timed else self.session.run_afresh)

    def prepare(self, one: Input, sample: Array) -> Array:
        return (self.session.place if self.is_timed else self.session.prepare)(one, sample)


if __name__ == "__main__":
    runner = Runner()
    harness.main(runner.load, runner.prepare)
