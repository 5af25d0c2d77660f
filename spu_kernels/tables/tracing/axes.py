"""Follows the axis of a table's rows through a program, until something sums over it."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from spu_kernels.compiler.ir import Program, flatten
from spu_kernels.compiler.jaxprs import CALLS
from spu_kernels.versions import Literal

Axes = frozenset[int] | None
# Pairs of a label and an axis that runs over rows of that label. None is for what depends on no secret.
Marks = frozenset[tuple[Hashable, int]] | None
Rule = Callable[[Any, list[Marks]], Sequence[Marks]]

ONE_ROW = -1  # in place of an axis, for what is computed from a single row
_NONE = frozenset[Any]()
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


def follow(rule: Rule, program: Program, arguments: Sequence[Marks]) -> list[Marks]:
    """The marks of its results. The rule is for every equation but a call, a branch or a loop."""
    known: dict[Any, Marks] = dict(zip(program.arguments, arguments, strict=True))

    def read(atom: Any) -> Marks:
        return None if isinstance(atom, Literal) else known.get(atom)

    for equation in program.equations:
        if any(x is not None for x in map(read, equation.invars)):
            for result, marks in zip(
                equation.outvars, _equation(rule, equation, list(map(read, equation.invars)))
            ):
                known[result] = _within(marks, result.aval.shape)
    return list(map(read, program.results))


def row_axis(step: Any) -> int:
    """In the results of a step that keeps a table's rows. `vmap` puts its own axes before it."""
    return max(min(x.aval.ndim for x in step.outvars) - 1, 0)


def _within(marks: Marks, shape: tuple[int, ...]) -> Marks:
    return marks and frozenset(
        (label, x if 0 <= x < len(shape) and shape[x] > 1 else ONE_ROW) for label, x in marks
    )


def union(marks: Iterable[Any]) -> frozenset[Any]:
    return _NONE.union(*filter(None, marks))


def _equation(rule: Rule, equation: Any, marks: list[Marks]) -> Sequence[Marks]:
    name, parameters = equation.primitive.name, equation.params
    if name in CALLS:
        return follow(rule, flatten(parameters[CALLS[name]]), marks)
    if name == "cond":
        return list(map(union, zip(*(follow(rule, flatten(x), marks[1:]) for x in parameters["branches"]))))
    if name == "while":
        first = parameters["cond_nconsts"]
        last = first + parameters["body_nconsts"]
        return _settled(rule, flatten(parameters["body_jaxpr"]), marks[first:last], marks[last:], [])
    return _scan(rule, parameters, marks) if name == "scan" else rule(equation, marks)


def _settled(
    rule: Rule, body: Program, constants: list[Marks], carry: Sequence[Marks], rows: list[Marks]
) -> list[Marks]:
    """The results of a loop's body, once more steps add nothing to its carry."""
    carry = [x or _NONE for x in carry]
    results = follow(rule, body, [*constants, *carry, *rows])
    grown = list(map(union, zip(carry, results)))
    return (
        [*carry, *results[len(carry) :]] if grown == carry else _settled(rule, body, constants, grown, rows)
    )


def _scan(rule: Rule, parameters: Any, marks: list[Marks]) -> Sequence[Marks]:
    first, count, body = parameters["num_consts"], parameters["num_carry"], flatten(parameters["jaxpr"])
    sequences = marks[first + count :]
    rows = [own and frozenset((label, max(x - 1, ONE_ROW)) for label, x in own) for own in sequences]
    results = _settled(rule, body, marks[:first], marks[first : first + count], rows)
    steps = frozenset(mark for mark in union(sequences) if not mark[1])
    last = follow(rule, body, [*marks[:first], *results[:count], *rows])[:count]
    return [
        *(last if parameters["length"] else results[:count]),
        *(steps.union((label, x + 1) for label, x in own or () if x != ONE_ROW) for own in results[count:]),
    ]


def moved(equation: Any, marks: list[Marks]) -> list[Marks]:
    """The rule for an equation that is no step of a table."""
    results = [frozenset(x for x in union(marks) if x[1] == ONE_ROW)] * len(equation.outvars)
    for label in {label for label, _ in union(marks)}:
        axes = [
            None if own is None else frozenset(x for mark, x in own if mark == label and x >= 0)
            for own in marks
        ]
        if equation.primitive.name in ("sort", "top_k"):
            found = _sorted(equation, axes)
        else:
            found = [_moved(equation, axes, result.aval.shape) for result in equation.outvars]
        results = [own | {(label, x) for x in new} for own, new in zip(results, found)]
    return list(results)


def _sorted(equation: Any, marks: list[Axes]) -> list[frozenset[int]]:
    """Sorted values have lost their places, but the places that were sorted with them show those again."""
    own = union(marks)
    along = {equation.params.get("dimension", equation.outvars[0].aval.ndim - 1)}
    places = [False, True] if equation.primitive.name == "top_k" else [x is None for x in marks]
    return [own if is_place else own - along for is_place in places]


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
        return frozenset(x + (x >= parameters["axis"]) for x in union(marks))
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
    is_listed = any(x not in windows for x in marks[2] or ())
    found.update(getattr(numbers, "operand_batching_dims", ()) if is_listed else ())
    is_placed = marks[1] is None and is_listed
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
