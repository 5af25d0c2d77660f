"""How much a model file may ask for. docs/onnx.md states these.

A few bytes can name any size, and an outline comes from another party.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from protocols.errors import UnsupportedError


class Limit(NamedTuple):
    most: int
    unit: str

    def require(self, count: float, what: str) -> None:
        if not count <= self.most:
            raise UnsupportedError(f"{what} is too large: the limit is {self.most:,} {self.unit}")


NODES = Limit(50_000, "nodes, once functions are written out")
OPERANDS = Limit(250_000, "inputs and outputs of nodes")
NESTING = Limit(64, "functions or graphs within one another")
WRITTEN_OUT = Limit(1 << 28, "bytes that come from writing out functions")
AXES = Limit(31, "axes")
DECLARED = Limit(1 << 30, "numbers in an input, or in all weights")
LIFTED = Limit(1 << 28, "numbers in the arrays of trees and other classical operators")
LEAVES = Limit(1 << 21, "leaves")
PATH = Limit(3072, "tests that matter on the way to one leaf")
PATHS = Limit(1 << 26, "tests on the ways to all leaves")
CONSTANTS = Limit(1 << 26, "numbers in constants")
MADE = Limit(1 << 27, "numbers in an array, or in all those that depend on no input")
WINDOWS = Limit(1 << 28, "numbers in a channel's windows, or in the channel with its padding")


def size(shape: Iterable[int], what: str) -> int:
    """An empty axis hides no long one."""
    sizes = list(shape)
    AXES.require(len(sizes), what)
    return math.prod(max(abs(int(each)), 1) for each in sizes)
