"""The constants that stay in an outline.

Each is known by its place in the graph, and no training can make it.
"""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from spu_kernels.onnx import limits
from spu_kernels.onnx.table import OPERATORS, Node

SHAPE_READERS = {"Shape", "Size"}
_LEAST_MASK = 1e30
_OF_GELU = math.sqrt(2), math.sqrt(1 / 2), math.sqrt(2 / math.pi), 0.044715
_EXPONENTS = -2, -1, -0.5, 0.5, 2, 3

Place = tuple[int, int]  # a node, and the position of one of its inputs


def static_places(nodes: Sequence[Node]) -> set[Place]:
    """The inputs whose values decide a shape, at once or through other nodes."""
    places, wanted = set(), set[str]()
    for index, node in reversed(list(enumerate(nodes))):
        is_static = node.kind not in SHAPE_READERS and not wanted.isdisjoint(node.outputs)
        for position, name in enumerate(node.inputs):
            is_type = (node.kind, position) == ("CastLike", 1)
            if name and not is_type and (is_static or position in OPERATORS[node.domain, node.kind].static):
                places.add((index, position))
                wanted.add(name)
    return places


def reasons(nodes: Sequence[Node], constants: Mapping[str, np.ndarray]) -> dict[Place, str]:
    static, gates, found, kept = static_places(nodes), _in_gates(nodes, constants), {}, 0
    is_mask = functools.cache(lambda name: _is_mask(constants[name]))
    for index, node in enumerate(nodes):
        for position, name in enumerate(node.inputs):
            if name not in constants or (node.domain and (index, position) not in static):
                continue
            array = constants[name]
            if (index, position) in static:
                found[index, position] = "which decides a shape"
            elif is_mask(name):
                found[index, position] = "a mask"
            elif (node.kind, position, array.ndim) == ("Gather", 1, 0):
                found[index, position] = "which picks a slice"
            elif (node.kind, position) == ("Pow", 1) and _is_among(array, _EXPONENTS):
                found[index, position] = "an exponent"
            elif index in gates and _is_among(array, gates[index]):
                found[index, position] = "of GELU"
            kept += array.size * ((index, position) in found)
    limits.CONSTANTS.require(kept, "the model's outline")  # each use has its own copy
    return found


def _is_mask(array: np.ndarray) -> bool:
    """An outline serves fixed point too, which could not take it as a secret."""
    if array.dtype.kind != "f":
        return False
    is_huge = np.abs(array.astype(np.float64)) >= _LEAST_MASK
    return bool(is_huge.any() and (is_huge | (array == 0)).all())


def _is_among(array: np.ndarray, numbers: Sequence[float]) -> bool:
    return array.ndim == 0 and any(math.isclose(float(array), number, rel_tol=2e-7) for number in numbers)


def _in_gates(nodes: Sequence[Node], constants: Mapping[str, np.ndarray]) -> dict[int, Sequence[float]]:
    """The nodes of each x (1 + erf(x / √2)) / 2 or its tanh form, and the numbers that each may have."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.outputs}
    gates: dict[int, Sequence[float]] = {}

    def before(index: int, *kinds: str) -> list[int]:
        return [
            makers[name]
            for name in nodes[index].inputs
            if name in makers and nodes[makers[name]].kind in kinds
        ]

    def has(index: int, numbers: Sequence[float]) -> bool:
        return any(name in constants and _is_among(constants[name], numbers) for name in nodes[index].inputs)

    products = set[int]()  # of the gate, or of one of those
    for index, node in enumerate(nodes):
        steps = before(index, "Erf", "Tanh") if node.kind == "Add" else []
        if scalings := [each for step in steps for each in before(step, "Mul", "Div") if has(each, _OF_GELU)]:
            cubics = [each for total in before(scalings[0], "Add") for each in before(total, "Mul")]
            gates |= {index: [1], **dict.fromkeys([*scalings, *cubics], _OF_GELU)}
        elif node.kind == "Mul" and any(gates.get(each) == [1] for each in before(index, "Add")):
            products.add(index)
            gates |= dict.fromkeys([index, *before(index, "Mul")], (0.5,))
        elif node.kind == "Mul" and any(
            each in products and not has(each, [0.5]) for each in before(index, "Mul")
        ):
            gates[index] = (0.5,)
    return gates
