"""Finds the last operators of a network that int8 would ruin, in any runtime's graph.

A detector's head joins boxes, which reach the image's size, and scores below 1 into one tensor. With one scale for
both, every score rounds to 0. So where an output comes from a concatenation that follows the last weights, all that
lies between those weights and the output stays in float.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass
class Operator:
    # The operators whose results it reads.
    sources: list[int]
    has_weights: bool
    is_concatenation: bool


def find(operators: Mapping[int, Operator], last: Iterable[int]) -> set[int]:
    """The operators to leave in float. `last` are those that write the network's outputs."""
    in_float: set[int] = set()
    for end in last:
        tail: set[int] = set()
        waiting = [end]
        while waiting:
            key = waiting.pop()
            if key not in tail and not operators[key].has_weights:
                tail.add(key)
                waiting += operators[key].sources
        if any(operators[key].is_concatenation for key in tail):
            in_float |= tail
    return in_float
