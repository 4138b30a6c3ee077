"""Says how much of a model a conversion quantised, in the lines that the parser `model-conversion` reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

MAX_NAMED = 3


class Weights(NamedTuple):
    """One tensor of weights in a converted model."""

    layer: str
    operator: str
    values: int
    # Whether it is stored in fewer than 16 bits.
    is_quantised: bool


def print_share(weights: Sequence[Weights]) -> None:
    total = sum(one.values for one in weights)
    if total == 0:
        return
    quantised = sum(one.values for one in weights if one.is_quantised)
    # Rounded down, so that 100% means all.
    print(f"quantised weights: {1000 * quantised // total / 10}%")
    left = sorted((one for one in weights if not one.is_quantised), key=lambda one: -one.values)
    layers = list(dict.fromkeys(f"{one.layer} ({one.operator})" for one in left))
    if layers:
        more = f" and {len(layers) - MAX_NAMED} more" if len(layers) > MAX_NAMED else ""
        print(f"left in float: {', '.join(layers[:MAX_NAMED])}{more}")
