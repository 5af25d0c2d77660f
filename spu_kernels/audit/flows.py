"""Follows what each value of a program is made from: whose inputs, which rows, and what noise.

This informs a reader, and enforces nothing: approval compares programs.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from spu_kernels.compiler.ir import Program, flatten, variables
from spu_kernels.compiler.jaxprs import inner_jaxprs, primitives_in
from spu_kernels.compiler.sources import user_line
from spu_kernels.hlo.draws import DRAWS
from spu_kernels.tables.statistics.grouping import MIN_SIZE
from spu_kernels.tables.tracing.axes import ONE_ROW, moved
from spu_kernels.versions import Literal

ROWS, GROUPS = "rows", "groups"
# Noise from a public key; noise from `sk.dp` that serves nothing else; and a value that has had that added.
PUBLIC, FRESH, ADDED = "public", "fresh", "added"
# The primitives that open something. tests/audit/test_structure.py holds the kernels to this list.
OPENING = frozenset({"reveal", "table_require", "while"})

_UNFINISHED = "the loop has not finished after max_loop_steps"
_SUMS = {"add", "add_any", "sub"}
_GENERATORS = {"random_bits", "threefry2x32", "rng_bit_generator"}
# Noise stays noise through these, if it keeps its size.
_SCALINGS = {"mul", "div", "neg", "convert_element_type", "with_kind", "copy"}
_SCALINGS |= {"reshape", "squeeze", "transpose", "broadcast_in_dim"}
_MOVING_ROWS = {"table_order", "table_choose", "table_partition", "table_spread"}
_COMBINING = ("reduce", "arg", "dot_general", "conv_general_dilated", "table_totals")
_EMPTY = frozenset[Any]()


class Input(NamedTuple):
    name: str
    owner: str | None  # None if it was loaded, and so may be anyone's


class Flow(NamedTuple):
    inputs: frozenset[Input] = _EMPTY
    is_secret: bool = False
    is_bare: bool = False  # whether an input reaches it with no noise from `sk.dp` added on the way
    # An axis that runs over the rows or the groups of an input, or else ONE_ROW.
    marks: frozenset[tuple[tuple[str, Input], int]] = _EMPTY
    draws: frozenset[str] = _EMPTY  # of PUBLIC, FRESH and ADDED
    public_noise: frozenset[str] = _EMPTY  # the lines that add such noise to a secret

    @classmethod
    def of_input(cls, given: Input, shape: Sequence[int]) -> "Flow":
        return cls(frozenset({given}), True, True).along({(ROWS, given)}, shape)

    def along(self, labels: Iterable[tuple[str, Input]], shape: Sequence[int]) -> "Flow":
        """With those on its first axis, and no other marks."""
        return self._replace(marks=frozenset((label, 0 if shape else ONE_ROW) for label in labels))

    @property
    def labels(self) -> set[tuple[str, Input]]:
        return {label for label, _ in self.marks}

    @property
    def is_noise(self) -> bool:
        return bool(self.draws - {ADDED})

    @property
    def is_noised(self) -> bool:
        return ADDED in self.draws and not self.is_bare

    @property
    def shared(self) -> "Flow":
        """For what may be used more than once. Noise can then be subtracted again."""
        return self._replace(draws=self.draws - {FRESH}) if FRESH in self.draws else self


class Opening(NamedTuple):
    """What a run shows to every party."""

    where: str
    fault: str | None  # if it is one bit, the error that follows when that is set
    aval: Any
    flow: Flow


def union(flows: Iterable[Flow]) -> Flow:
    distinct = {x.shared for x in flows} or {Flow()}
    if len(distinct) == 1:
        return distinct.pop()
    inputs, is_secret, is_bare, *sets = zip(*distinct)
    marks, draws, lines = (_EMPTY.union(*each) for each in sets)
    whole = Flow(_EMPTY.union(*inputs), any(is_secret), any(is_bare), marks, draws, lines)
    return whole._replace(draws=draws - {PUBLIC}) if whole.inputs else whole


def follow(jaxpr: Any, arguments: Sequence[Flow], where: str) -> tuple[list[Flow], list[Opening]]:
    """The flows of a run's results, and what it opens. `where` is the line that runs it."""
    follower = _Follower()
    return [x.shared for x in follower.call(jaxpr, arguments, where)], list(follower.openings.values())


class _Follower:
    def __init__(self) -> None:
        self.openings: dict[Any, Opening] = {}
        self._programs: dict[int, Program] = {}

    def call(self, jaxpr: Any, arguments: Sequence[Flow], where: str) -> list[Flow]:
        if id(jaxpr) not in self._programs:
            self._programs[id(jaxpr)] = flatten(jaxpr, keeps=lambda _: False)
        program = self._programs[id(jaxpr)]
        known = dict(zip(program.arguments, arguments, strict=True))
        uses = Counter(variables([*program.results, *(x for each in program.equations for x in each.invars)]))

        def read(atom: Any) -> Flow:
            if isinstance(atom, Literal) or atom not in known:
                return Flow()
            return known[atom] if uses[atom] == 1 else known[atom].shared

        for equation in program.equations:
            operands = list(map(read, equation.invars))
            known.update(zip(equation.outvars, self._equation(equation, operands, where), strict=True))
        return list(map(read, program.results))

    def _equation(self, equation: Any, operands: list[Flow], outer: str) -> list[Flow]:
        name, parameters = equation.primitive.name, equation.params
        if name in _SUMS and operands[0].is_noise != operands[1].is_noise:
            return [_with_noise(equation, operands, _line(equation, outer))]
        if name == "like":  # the others lend only their kind of number
            return operands[:1]
        if name not in (*OPENING, "table_step", "cond", "scan"):
            return self._other(equation, operands, outer)
        where = _line(equation, outer)
        if name == "reveal":
            self._open(equation, where, None, operands[0])
            return [operands[0].shared._replace(is_secret=False)]
        if name == "table_require":
            self._open(equation, where, parameters["message"], operands[0])
            return operands[1:]
        if name == "table_step":
            return _after_step(equation, operands, self.call(parameters["jaxpr"], operands, where))
        if name == "cond":
            outcomes = [self.call(branch, operands[1:], where) for branch in parameters["branches"]]
            return [union([operands[0], *each]) for each in zip(*outcomes)]
        return (self._scan if name == "scan" else self._while)(equation, operands, where)

    def _open(self, equation: Any, where: str, fault: str | None, flow: Flow) -> None:
        if flow.is_secret:
            earlier = self.openings.get((id(equation), where))  # a body may be followed more than once
            flow = union([flow, earlier.flow]) if earlier else flow
            self.openings[id(equation), where] = Opening(where, fault, equation.invars[0].aval, flow)

    def _other(self, equation: Any, operands: list[Flow], where: str) -> list[Flow]:
        """A function that it applies, as `lax.reduce` does, may see any of its operands."""
        for inner in inner_jaxprs(equation):
            if OPENING & primitives_in(inner):
                self.call(inner, [union(operands)] * len(inner.invars), _line(equation, where))
        return _computed(equation, operands)

    def _settled(
        self, body: Any, constants: list[Flow], carry: list[Flow], rows: list[Flow], where: str
    ) -> list[Flow]:
        """The results of a loop's body, once more steps add nothing to its carry."""
        results = self.call(body, [*(x.shared for x in (*constants, *carry)), *rows], where)
        grown = list(map(union, zip(carry, results)))
        return results if grown == carry else self._settled(body, constants, grown, rows, where)

    def _while(self, equation: Any, operands: list[Flow], where: str) -> list[Flow]:
        first = equation.params["cond_nconsts"]
        last = first + equation.params["body_nconsts"]
        results = self._settled(
            equation.params["body_jaxpr"], operands[first:last], operands[last:], [], where
        )
        carry = list(map(union, zip(operands[last:], results)))
        [test] = self.call(equation.params["cond_jaxpr"], [*operands[:first], *carry], where)
        self._open(equation, where, _UNFINISHED, test)
        return [union([x, test._replace(marks=_EMPTY)]) for x in carry]

    def _scan(self, equation: Any, operands: list[Flow], where: str) -> list[Flow]:
        first, count = equation.params["num_consts"], equation.params["num_carry"]
        carry, sequences = operands[first : first + count], operands[first + count :]
        rows = [_marked(x, ((label, max(axis - 1, ONE_ROW)) for label, axis in x.marks)) for x in sequences]
        results = self._settled(equation.params["jaxpr"], operands[:first], carry, rows, where)
        return [
            *(results[:count] if equation.params["length"] else carry),
            *(_marked(x, ((label, axis + 1) for label, axis in x.marks)) for x in results[count:]),
        ]


def _line(equation: Any, outer: str) -> str:
    return ":".join(map(str, user_line(equation) or [outer]))


def _marked(flow: Flow, marks: Iterable[Any]) -> Flow:
    """One row of a batch is no single row, if another axis still runs over rows."""
    listed = list(marks)
    spanning = {label for label, axis in listed if axis != ONE_ROW}
    return flow._replace(marks=frozenset(x for x in listed if x[1] != ONE_ROW or x[0] not in spanning))


def _with_noise(equation: Any, operands: list[Flow], where: str) -> Flow:
    [result], place = _computed(equation, operands), int(operands[1].is_noise)
    noise, other = operands[place], operands[1 - place]
    if FRESH in noise.draws and other.inputs and _keeps_size(equation, place):
        return result._replace(is_bare=False, draws=result.draws | {ADDED})
    is_in_vain = PUBLIC in noise.draws and other.is_secret and other.inputs
    return result._replace(public_noise=result.public_noise | {where}) if is_in_vain else result


def _keeps_size(equation: Any, place: int) -> bool:
    """So that each entry has noise of its own."""
    return bool(equation.invars[place].aval.size == equation.outvars[0].aval.size)


def _after_step(equation: Any, operands: list[Flow], results: list[Flow]) -> list[Flow]:
    """The name of a table's step tells more than its equations do."""
    name, shapes = equation.params["name"], [x.aval.shape for x in equation.outvars]
    if name == "reduce_sum":  # whether a sum has left 64 bits, which no sum of clipped values does
        return [x._replace(is_bare=False) for x in results]
    if name in ("agg", "corr"):
        lengths = {
            own.aval.shape[axis]
            for x, own in zip(operands, equation.invars)
            for _, axis in x.marks
            if axis >= 0
        }
        return [
            x._replace(marks=frozenset((label, i) for label, i in x.marks if i >= 0 and shape[i] in lengths))
            for x, shape in zip(results, shapes)
        ]
    if name == "join":
        labels = union(results).labels
    elif name == "group_by":
        labels = {(_grain(equation), given) for given in union(results).inputs}
    else:
        return results
    return [x.along(labels, shape) for x, shape in zip(results, shapes)]


def _grain(group_by: Any) -> str:
    names = [x.params["name"] for x in group_by.params["jaxpr"].eqns if x.primitive.name == "table_step"]
    sizes = [int(x.removeprefix(MIN_SIZE)) for x in names if x.startswith(MIN_SIZE)]
    return f"{GROUPS} of at least {sizes[0]:,} rows" if sizes else GROUPS


def _noise_after(equation: Any, operands: list[Flow]) -> set[str]:
    """Which kinds of noise its result is."""
    name, whole = equation.primitive.name, union(operands)
    if name == "dp_noise":
        return {FRESH}
    if name in _GENERATORS:
        return set() if whole.is_secret else {PUBLIC}
    if name not in _SCALINGS or equation.outvars[0].aval.dtype == bool:
        return set()
    found = set()
    for place, x in enumerate(operands[: 2 if name == "mul" else 1]):
        others = [*operands[:place], *operands[place + 1 :]]
        if PUBLIC in x.draws and not whole.marks:  # scaled by a total, as for a mean
            found.add(PUBLIC)
        if FRESH in x.draws and _keeps_size(equation, place) and not union(others).is_secret:
            found.update([FRESH] * all(own.val != 0 for own in equation.invars if isinstance(own, Literal)))
    return found


def _computed(equation: Any, operands: list[Flow]) -> list[Flow]:
    name, count, whole = equation.primitive.name, len(equation.outvars), union(operands)
    if name in _MOVING_ROWS:
        steering = operands[: len(operands) - count]
        return [union([x, *steering]) for x in operands[len(steering) :]]
    draws = whole.draws - {PUBLIC} if whole.is_secret else whole.draws
    whole = whole._replace(
        is_secret=whole.is_secret or name in DRAWS, draws=draws | _noise_after(equation, operands)
    )
    if not whole.marks:
        return [whole] * count
    found = moved(equation, [x.marks if x.is_secret or x.marks else None for x in operands])
    return [
        _marked(whole, _kept(equation, whole, set(marks or ()), x.aval.shape))
        for marks, x in zip(found, equation.outvars)
    ]


def _kept(equation: Any, operands: Flow, marks: set[Any], shape: Sequence[int]) -> set[Any]:
    """Only a sum or its like leaves rows behind. Rows that are sorted or picked are still rows."""
    name = equation.primitive.name
    marks = {(label, x if 0 <= x < len(shape) and shape[x] > 1 else ONE_ROW) for label, x in marks}
    lost = {label for label, x in operands.marks if x != ONE_ROW} - {label for label, _ in marks}
    if name.startswith(_COMBINING) and name != "reduce_precision":
        return {x for x in marks if x[1] != ONE_ROW} if lost else marks
    if name in ("scatter-add", "scatter-min", "scatter-max"):
        lost = {(GROUPS, given) for _, given in lost}
    return marks | {(label, next((i for i, n in enumerate(shape) if n > 1), ONE_ROW)) for label in lost}
