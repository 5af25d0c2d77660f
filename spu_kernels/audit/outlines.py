"""What a run computes, in a form that another number of steps in a loop does not change.

An outline is a digest of a program's equations and their wiring, with all its numbers listed apart. Shapes
are left out, since they follow from those numbers and from the arguments.
"""

import bisect
import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from spu_kernels.compiler.arrays import is_key
from spu_kernels.compiler.fingerprint import fingerprint
from spu_kernels.compiler.ir import flatten
from spu_kernels.compiler.sources import user_instruction
from spu_kernels.versions import ClosedJaxpr, Jaxpr, Literal

_MOST_TRIED = 64  # beginnings of a loop's next step, for each equation
# Steps of a table, whose numbers must stay as they are even if one equals a count of rows or of steps.
_CONDITIONS = "filter", "group_by", "head", "split"


class Number(NamedTuple):
    value: int | float | str  # an array is its digest, and what JSON lacks is text
    role: str = "parameter"  # or "constant", or a loop's "length", or part of a "condition"


class Outline(NamedTuple):
    digest: str
    numbers: Sequence[Number]


class _Line(NamedTuple):
    """An equation. Its operands and results are variables, or None for a constant."""

    text: str
    numbers: tuple[Number, ...]
    operands: list[Any]
    results: Sequence[Any]
    instruction: Any  # of the user's Python


def outline(jaxpr: Any, any_steps: bool) -> Outline:
    """With `any_steps`, a Python loop of identical steps counts as two of them."""
    program = flatten(jaxpr, keeps=lambda _: False)
    constants = {x: _constant(value) for x, value in program.constants.items()}

    def line(name: str, parameters: Any, atoms: Sequence[Any], results: Sequence[Any], at: Any) -> _Line:
        given = [_constant(x.val) if isinstance(x, Literal) else constants.get(x) for x in atoms]
        numbers = [x for x in given if x]
        texts = [
            f"{key}={_parameter(x, numbers, (name, key) == ('scan', 'length'), any_steps)}"
            for key, x in sorted(parameters.items())
        ]
        if name == "table_step" and parameters["name"] in _CONDITIONS:
            numbers = [x._replace(role="condition") for x in numbers]
        text = repr((name, texts, [str(getattr(x.aval, "dtype", "")) for x in (*atoms, *results)]))
        return _Line(text, tuple(numbers), [None if own else x for x, own in zip(atoms, given)], results, at)

    lines = [
        line(x.primitive.name, x.params, x.invars, x.outvars, any_steps and user_instruction(x))
        for x in program.equations
    ]
    lines.append(line("return", {}, program.results, [], None))
    while any_steps and len(shorter := _without_repeats(lines)) < len(lines):
        lines = shorter
    names = {x: i for i, x in enumerate([*program.arguments, *(x for each in lines for x in each.results)])}
    wiring = [(each.text, [names.get(x) for x in each.operands]) for each in lines]
    digest = hashlib.sha256(repr((len(program.arguments), wiring)).encode()).hexdigest()
    return Outline(digest, [x for each in lines for x in each.numbers])


def _constant(value: Any) -> Number:
    if np.ndim(value) or is_key(getattr(value, "dtype", np.dtype(bool))):
        return Number(fingerprint(value).program.hex(), "constant")
    number = np.asarray(value).item()
    is_plain = type(number) is int or (type(number) is float and math.isfinite(number))
    return Number(number if is_plain else repr(number), "constant")


def _parameter(item: Any, numbers: list[Number], is_length: bool, any_steps: bool) -> str:
    """Its text. Its numbers are appended."""
    if isinstance(item, ClosedJaxpr | Jaxpr):
        inner = outline(item, any_steps)
        numbers += inner.numbers
        return inner.digest
    if isinstance(item, tuple | list):
        return f"({','.join(_parameter(x, numbers, False, any_steps) for x in item)})"
    if type(item) is int or isinstance(item, np.integer):
        numbers.append(Number(int(item), "length" if is_length else "parameter"))
        return "#"
    return repr(item) if item is None or isinstance(item, str | bool) else fingerprint(item).program.hex()


def _without_repeats(lines: Sequence[_Line]) -> list[_Line]:
    """Drops each stretch that does again what the one before it did, from the same Python instructions."""
    codes = _codes(lines)
    places = defaultdict(list)
    for place, code in enumerate(codes):
        places[code].append(place)

    def period_at(start: int) -> int:
        own = places[codes[start]]
        for again in own[(first := bisect.bisect(own, start)) : first + _MOST_TRIED]:
            end = 2 * again - start
            if (
                end <= len(codes)
                and codes[again - 1] == codes[end - 1]
                and codes[start:again] == codes[again:end]
            ):
                return again - start
        return 0

    kept, earlier, start = list[_Line](), dict[Any, Any](), 0
    while start < len(lines):
        period = period_at(start) if lines[start].instruction else 0
        step, end = lines[start : start + (period or 1)], start + (period or 1)
        kept += [x._replace(operands=[earlier.get(own, own) for own in x.operands]) for x in step]
        while period and codes[end : end + period] == codes[start : start + period]:
            for first, repeat in zip(step, lines[end : end + period]):
                earlier.update(zip(repeat.results, first.results))
            end += period
        start = end
    return kept


def _codes(lines: Sequence[_Line]) -> list[int]:
    """Equal for the like equations of a loop's steps: a variable is known by how far back it last occurred.

    That is Baker's encoding for parameterized matching (STOC 1993).
    """
    last: dict[Any, tuple[int, int]] = {}
    known: dict[Any, int] = {}
    codes = []
    for place, line in enumerate(lines):
        operands = tuple((place - last[x][0], last[x][1]) if x in last else x for x in line.operands)
        last.update((x, (place, i)) for i, x in enumerate([*line.operands, *line.results]) if x is not None)
        codes.append(known.setdefault((line.text, line.numbers, line.instruction, operands), len(known)))
    return codes
