"""Finds the arrays that have an entry for each row of a filtered table, so that none is opened.

A filter leaves every row in its place, and such an array would show which rows passed. This follows the axis
of the rows through a program, until something sums over it or reorders it. It stops a slip: a program that
sets out to show positions can compute them.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from protocols.errors import UnsupportedError
from spu_kernels.compiler.jaxprs import CALLS, live, opened, primitives_of
from spu_kernels.compiler.sources import user_line
from spu_kernels.versions import Literal

Axes = frozenset[int] | None  # those that run over the rows; None for a value that depends on no secret

BY_POSITION = (
    "has an entry for each row of a filtered table, so it would show which rows passed, by their position. "
    "Reveal a table, such as t[['age']] or t.assign(score=scores)[['score']], which gives the rows that are "
    "present in a random order; or reveal a total"
)
_NONE, _FIRST = frozenset[int](), frozenset({0})
_REORDERING_STEPS = {"join", "group_by", "agg", "sort", "head", "reveal"}
_RESIZING = {
    "slice",
    "dynamic_slice",
    "dynamic_update_slice",
    "concatenate",
    "pad",
    "split",
    "tile",
    "conv_general_dilated",
}


def row_axes(closed: Any, arguments: Sequence[Sequence[int] | None]) -> list[tuple[int, ...] | None]:
    """For each result, from those of each argument. None stands for an array that may be opened."""
    if not any(arguments) and not any("table_step" in primitives_of(each) for each in closed.jaxpr.eqns):
        return [None] * len(closed.jaxpr.outvars)
    return [tuple(sorted(x)) if x else None for x in _call(closed, [frozenset(x or ()) for x in arguments])]


def _call(closed: Any, arguments: Sequence[Axes]) -> list[Axes]:
    jaxpr = opened(closed)[0]
    known: dict[Any, Axes] = dict(zip(jaxpr.invars, arguments, strict=True))

    def read(atom: Any) -> Axes:
        return None if isinstance(atom, Literal) else known.get(atom)

    for equation in live(jaxpr.eqns, jaxpr.outvars):
        if any(x is not None for x in map(read, equation.invars)):
            for result, axes in zip(equation.outvars, _equation(equation, list(map(read, equation.invars)))):
                shape = result.aval.shape
                known[result] = axes and frozenset(x for x in axes if x < len(shape) and shape[x] > 1)
    return list(map(read, jaxpr.outvars))


def _union(marks: Iterable[Axes]) -> frozenset[int]:
    return _NONE.union(*filter(None, marks))


def _equation(equation: Any, marks: list[Axes]) -> Sequence[Axes]:
    name, parameters, count = equation.primitive.name, equation.params, len(equation.outvars)
    if name in CALLS:
        return _call(parameters[CALLS[name]], marks)
    if name == "cond":
        return list(map(_union, zip(*(_call(branch, marks[1:]) for branch in parameters["branches"]))))
    if name == "while":
        first = parameters["cond_nconsts"]
        last = first + parameters["body_nconsts"]
        return _settled(parameters["body_jaxpr"], marks[first:last], marks[last:], [])
    if name == "scan":
        return _scan(parameters, marks)
    if name == "table_step":
        return _step(parameters, marks)
    if name == "reveal" and marks[0]:
        raise UnsupportedError(
            f"{':'.join(map(str, user_line(equation) or ['sk.reveal']))}: this array {BY_POSITION}"
        )
    if not any(marks):
        return [_NONE] * count
    if name in ("sort", "top_k"):
        return _sorted(equation, marks)
    return [_moved(equation, marks, result.aval.shape) for result in equation.outvars]


def _step(parameters: Any, marks: list[Axes]) -> Sequence[Axes]:
    name, body = parameters["name"], parameters["jaxpr"]
    if name == "filter" or (name in ("assign", "column", "stack") and any(marks)):
        return [_FIRST] * len(body.out_avals)
    return (
        [_NONE] * len(body.out_avals) if name in _REORDERING_STEPS or not any(marks) else _call(body, marks)
    )


def _sorted(equation: Any, marks: list[Axes]) -> Sequence[Axes]:
    """Sorted values have lost their places, but the places that were sorted with them show those again."""
    own = _union(marks)
    along = {equation.params.get("dimension", equation.outvars[0].aval.ndim - 1)}
    places = [False, True] if equation.primitive.name == "top_k" else [x is None for x in marks]
    return [own if is_place else own - along for is_place in places]


def _settled(body: Any, constants: list[Axes], carry: Sequence[Axes], rows: list[Axes]) -> list[Axes]:
    """The results of a loop's body, once more steps add nothing to its carry."""
    carry = [x or _NONE for x in carry]
    results = _call(body, [*constants, *carry, *rows])
    grown = list(map(_union, zip(carry, results)))
    return [*carry, *results[len(carry) :]] if grown == carry else _settled(body, constants, grown, rows)


def _scan(parameters: Any, marks: list[Axes]) -> Sequence[Axes]:
    first, count = parameters["num_consts"], parameters["num_carry"]
    sequences = marks[first + count :]
    rows = [axes and frozenset(x - 1 for x in axes if x) for axes in sequences]
    results = _settled(parameters["jaxpr"], marks[:first], marks[first : first + count], rows)
    steps = _FIRST if _FIRST in sequences else _NONE
    last = _call(parameters["jaxpr"], [*marks[:first], *results[:count], *rows])[:count]
    return [
        *(last if parameters["length"] else results[:count]),
        *(steps.union(x + 1 for x in axes or ()) for axes in results[count:]),
    ]


def _moved(equation: Any, marks: list[Axes], shape: tuple[int, ...]) -> frozenset[int]:
    """Where the marked axes of the operands are in a result of that shape."""
    name, parameters, own = equation.primitive.name, equation.params, marks[0] or _NONE
    shapes = [atom.aval.shape for atom in equation.invars]
    if name.startswith(("reduce_", "arg")) and "axes" in parameters:
        return _remaining(own, len(shapes[0]), parameters["axes"])
    if name in ("reshape", "squeeze"):
        return frozenset(i for x in own for i in range(len(shape)) if _overlap(shapes[0], x, shape, i))
    if name == "broadcast_in_dim":
        return frozenset(parameters["broadcast_dimensions"][x] for x in own)
    if name == "transpose":
        return frozenset(map(parameters["permutation"].index, own))
    if name == "stack":
        return frozenset(x + (x >= parameters["axis"]) for x in _union(marks))
    if name == "unstack":
        return _remaining(own, len(shapes[0]), [parameters["axis"]])
    if name == "dot_general":
        return _product(marks, shapes, *parameters["dimension_numbers"])
    if name == "gather":
        return _gathered(own, marks[1], len(shapes[0]), len(shape), parameters["dimension_numbers"])
    if name.startswith("scatter"):
        return own | _scattered(marks, len(shape), parameters["dimension_numbers"])
    return frozenset(
        x
        for axes, theirs in zip(marks, shapes)
        for x in axes or ()
        if len(theirs) == len(shape)
        and (name in _RESIZING or name.startswith("reduce_window") or theirs[x] == shape[x])
    )


def _remaining(axes: frozenset[int], rank: int, gone: Sequence[int]) -> frozenset[int]:
    kept = [x for x in range(rank) if x not in gone]
    return frozenset(kept.index(x) for x in axes if x in kept)


def _overlap(before: Sequence[int], axis: int, after: Sequence[int], other: int) -> bool:
    (low, high), (start, stop) = (
        (math.prod(shape[:x]), math.prod(shape[: x + 1])) for shape, x in ((before, axis), (after, other))
    )
    return start < high and low < stop


def _product(marks: list[Axes], shapes: list[Any], summed: Any, batches: Any) -> frozenset[int]:
    found, start = set[int](), len(batches[0])
    for axes, shape, gone, batch in zip(marks, shapes, summed, batches):
        free = [x for x in range(len(shape)) if x not in (*gone, *batch)]
        found.update(
            batch.index(x) if x in batch else start + free.index(x) for x in axes or () if x not in gone
        )
        start += len(free)
    return frozenset(found)


def _scattered(marks: list[Axes], rank: int, numbers: Any) -> frozenset[int]:
    """Rows that go to secret indices, as in a sum by group, are in another order."""
    gone = (*numbers.inserted_window_dims, *getattr(numbers, "operand_batching_dims", ()))
    windows = dict(zip(numbers.update_window_dims, (x for x in range(rank) if x not in gone)))
    found = {windows[x] for x in marks[2] or () if x in windows}
    is_placed = marks[1] is None and any(x not in windows for x in marks[2] or ())
    return frozenset(found.union(numbers.scatter_dims_to_operand_dims if is_placed else ()))


def _gathered(
    own: frozenset[int], indices: Axes, rank: int, result_rank: int, numbers: Any
) -> frozenset[int]:
    """Rows that are picked at secret indices are in another order."""
    picks = [x for x in range(result_rank) if x not in numbers.offset_dims]
    gone = (*numbers.collapsed_slice_dims, *getattr(numbers, "operand_batching_dims", ()))
    found = {numbers.offset_dims[x] for x in _remaining(own, rank, gone)}
    found.update(picks if indices is None and not own.isdisjoint(gone) else ())
    return frozenset(found.union(picks[x] for x in indices or () if x < len(picks)))
