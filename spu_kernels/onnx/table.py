"""The table from an operator's name to its JAX function, and a node as the table's functions see it."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

_Function = TypeVar("_Function", bound=Callable[..., Any])

STANDARD, CLASSICAL, OURS = "", "ai.onnx.ml", "spu_kernels"


@dataclass
class Node:
    domain: str
    kind: str
    inputs: list[str]  # here and below, "" for one that is left out
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)


class Operator(NamedTuple):
    function: Callable[..., Any]
    static: Collection[int]  # the inputs whose values decide shapes
    choices: Mapping[str, Collection[Any]]  # of attributes that are supported only in part

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters


OPERATORS: dict[tuple[str, str], Operator] = {}

# A classical operator has its weights among its attributes. Its entry here takes those and the number of its
# input's columns, if known; and gives one of our own, with its attributes and its further inputs.
Lifted = tuple[str, dict[str, Any], list[np.ndarray]]
LIFTS: dict[str, Callable[..., Lifted]] = {}


def operator(
    *kinds: str, static: Collection[int] = (), domain: str = STANDARD, **choices: Collection[Any]
) -> Callable[[_Function], _Function]:
    """Registers `function(*inputs, **attributes)`, which may also ask for `opset` and `output_count`.

    What one opset has as an attribute and another as an input is then one parameter.
    """

    def register(function: _Function) -> _Function:
        OPERATORS.update({(domain, kind): Operator(function, static, choices) for kind in kinds})
        return function

    return register


def lift(*kinds: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        LIFTS.update(dict.fromkeys(kinds, function))
        return function

    return register


def domain_of(item: Any) -> str:
    return STANDARD if item.domain == "ai.onnx" else item.domain


def rounded_up(count: int) -> int:
    """To one of 1, 2, 3, 4, 6, 8, 12, 16 and so on, so that a shape tells little of what training found."""
    step = 1 << max(count.bit_length() - 2, 0)
    return -(-count // step) * step


def integers(values: Any) -> list[int]:
    return [int(value) for value in np.ravel(values)]
