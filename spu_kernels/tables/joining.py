"""Joins: the rows of both tables are sorted together by key, and partners are found within each run.

If each owner has sorted its own table, the two are only merged.
"""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from protocols.errors import UnsupportedError
from spu_kernels.tables.columns import Column, Rows, concatenated, roundings, run_ends, too_many_digits
from spu_kernels.tables.kinds import EXACT, Kind, required_common
from spu_kernels.tables.primitives import chosen, halves, partitioned, run_totals, shuffled, sorted_by, spread

MAX_ROWS = 1 << 27  # in all. Their 2^53 pairs of 95-bit tags then collide with a chance below 2^-42
_SHORT = 1024  # rows. Fewer may be sorted by a matrix product, which moves many words for the price of one
REPEATED = (
    "keys are repeated in both tables, so the size of the join is not known. Pass `max_rows=`, a public "
    "bound on it, or make the key unique on one side"
)


class Join(NamedTuple):
    on: Sequence[str]
    keeps_left: bool  # its rows that have no partner
    keeps_right: bool
    max_rows: int | None
    suffixes: Sequence[str]
    unique: tuple[bool, bool] = False, False  # whether each table is declared to repeat no key
    is_presorted: bool = False  # each table is in the order of its `sort_keys`

    @property
    def pairs_words(self) -> bool:
        """Two words then move for the price of one. Parting them takes rounds, which a merge has to spare."""
        return self.is_presorted and self.max_rows is None


class _Merged(NamedTuple):
    """Both tables' rows. Within a run of one key, the right table's come first."""

    keys: list[Column]
    cells: tuple[Any, Any]  # the words and the missing marks of each row's other columns
    present: Any
    is_left: Any


def join(left: Rows, right: Rows, plan: Join) -> tuple[Rows, dict[str, Any]]:
    """The result, in a random order, and for each way in which it may be wrong, whether it is."""
    if max(left.count + right.count, plan.max_rows or 0) > MAX_ROWS:
        raise UnsupportedError(f"a join takes and gives at most {MAX_ROWS:,} rows")
    sides = other_columns(left, right, plan)
    faults: dict[str, Any] = {}
    keys = []
    for name in plan.on:
        kind = required_common(left.columns[name].kind, right.columns[name].kind, name)
        both = [(right.columns[name], plan.keeps_right), (left.columns[name], plan.keeps_left)]
        keys.append(as_key(name, both, kind, faults))
    merged = _Merged(
        keys,
        _side_by_side(sides, [left.count, right.count], plan.pairs_words),
        jnp.concatenate([right.present, left.present]),
        jnp.arange(left.count + right.count) >= right.count,
    )
    merged = sorted_by(_identity(keys), merged, right.count if plan.is_presorted else None)
    keyless, *tags = _identity(merged.keys)
    ends = run_ends(tags, keyless)
    faults |= _false_declarations(merged.is_left, ends, plan)
    pair = _pair_with_the_single if plan.max_rows is None else _pair_all
    present, keys, *cells, alone = pair(merged, ends, plan, faults)
    result: list[Any] = [
        [key.hidden(~present) for key in keys],
        *(_hidden(own, ~present | alone.get(other, False)) for own, other in zip(cells, ("right", "left"))),
        present,
    ]
    if plan.max_rows is None and not (plan.keeps_left or plan.keeps_right):
        most = max(left.count, right.count)
        # There are more if one key repeats on the left, and another on the right.
        faults[REPEATED] |= present.sum(dtype=np.int32) > most
        keys, *cells, present = chosen(present, result, most)
    else:
        keys, *cells, present = shuffled(result)
    others = [apart(side, own, plan.pairs_words) for side, own in zip(sides, cells)]
    return assembled(left, keys, others, present, plan), faults


def assembled(
    left: Rows, keys: Sequence[Column], others: Sequence[Mapping[str, Column]], present: Any, plan: Join
) -> Rows:
    """With the left table's columns in their order, and then the right one's `others`."""
    own = iter(others[0].items())
    columns = [(name, keys[plan.on.index(name)]) if name in plan.on else next(own) for name in left.columns]
    return Rows(OrderedDict([*columns, *others[1].items()]), present, left.real)


def too_long(most: int) -> str:
    return f"the join has more than max_rows={most} rows: raise that bound"


def _not_unique(side: str) -> str:
    return f"a key is repeated in the {side} table, which `validate` declares to repeat none"


def possible_faults(sides: Sequence[Rows], plan: Join) -> list[str]:
    """All whose bits the join may open, by any route."""
    kinds = {name: [side.columns[name].kind for side in sides] for name in plan.on}
    return [
        *(_not_unique(side) for side, is_unique in zip(("left", "right"), plan.unique) if is_unique),
        REPEATED if plan.max_rows is None else too_long(plan.max_rows),
        *(
            too_many_digits(name)
            for name, own in kinds.items()
            if any(x.is_real for x in own) and any(x.name in EXACT for x in own)
        ),
    ]


def _false_declarations(is_left: Any, ends: Any, plan: Join) -> dict[str, Any]:
    repeats = {"left": lambda: is_left & ~ends, "right": lambda: ~_next(is_left) & ~ends}
    return {
        _not_unique(side): marks().any()
        for (side, marks), is_unique in zip(repeats.items(), plan.unique)
        if is_unique
    }


def presortable_kinds(left: Rows, right: Rows, on: Sequence[str]) -> dict[str, Kind] | None:
    """Those in which the keys are compared; or None if one becomes a float, which only a run can do."""
    own = {name: (left.columns[name].kind, right.columns[name].kind) for name in on}
    kinds = {name: required_common(*own[name], name) for name in on}
    return None if any(kinds[name].is_real and a != b for name, (a, b) in own.items()) else kinds


def sort_keys(rows: Rows, kinds: Mapping[str, Kind]) -> list[Any]:
    return _identity([rows.columns[name].to(kind) for name, kind in kinds.items()])


def _identity(keys: Sequence[Column]) -> list[Any]:
    return [jnp.any(jnp.stack([key.missing for key in keys]), 0), *(x for key in keys for x in key.tag())]


def other_columns(left: Rows, right: Rows, plan: Join) -> list[dict[str, Column]]:
    """Under the names that they get in the result."""
    shared = left.columns.keys() & right.columns.keys()
    sides = [
        [(name + suffix * (name in shared), x) for name, x in rows.columns.items() if name not in plan.on]
        for rows, suffix in zip((left, right), plan.suffixes)
    ]
    names = [*plan.on, *(name for side in sides for name, _ in side)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UnsupportedError(f"the join would have two columns {twice[0]!r}: pass other `suffixes=`")
    return list(map(dict, sides))


def as_key(name: str, parts: Sequence[tuple[Column, bool]], kind: Kind, faults: dict[str, Any]) -> Column:
    """The columns end to end. Each comes with whether its rows are kept when they have no partner.

    An integer that no float equals has no partner among floats. It matters only if its row is kept.
    """
    columns, doubtful = [], []
    for column, is_kept in parts:
        beyond = column.is_beyond(kind) if column.kind.is_whole and not is_kept else None
        columns.append(column.to(kind) if beyond is None else column.to(kind).hidden(beyond))
        doubtful += [column] * (beyond is None)
    for message, fault in roundings(doubtful, kind, name).items():
        faults[message] = faults.get(message, False) | fault
    return concatenated(columns, kind)


def _alone(matched: Any, is_left: Any, plan: Join) -> dict[str, Any]:
    """For each side that is kept, its rows that have no partner."""
    sides = [("left", plan.keeps_left, is_left), ("right", plan.keeps_right, ~is_left)]
    return {
        side: ~matched & own if plan.keeps_left == plan.keeps_right else ~matched
        for side, is_kept, own in sides
        if is_kept
    }


def _is_kept(merged: _Merged, plan: Join) -> Any:
    """Of a row that has no partner."""
    return merged.present & jnp.where(merged.is_left, plan.keeps_left, plan.keeps_right)


def _side_by_side(
    sides: Sequence[Mapping[str, Column]], counts: Sequence[int], in_pairs: bool
) -> tuple[list[Any], Any]:
    """The right table's cells above the left's.

    In a long join each word, or pair of words, is an array of its own, so it moves only if it is needed.
    """
    words = max(sum(each.kind.words for each in side.values()) for side in sides)
    words, marks = words + words % 2 * in_pairs, max(map(len, sides))
    padded = []
    for side, rows in zip(sides, counts):
        own, missing = cells_of(list(side.values()), rows, words, marks, in_pairs)
        padded.append(([jnp.hstack(own)] if own and sum(counts) < _SHORT else own, missing))
    return jax.tree.map(lambda a, b: jnp.concatenate([b, a]), *padded)


def cells_of(
    columns: Sequence[Column], rows: int, words: int, marks: int, in_pairs: bool
) -> tuple[list[Any], Any]:
    """Their words and their missing marks, with blanks up to so many of each."""
    own = [x.words[:, i : i + 1] for x in columns for i in range(x.kind.words)]
    own += [jnp.zeros((rows, 1), np.uint32)] * (words - len(own))
    if in_pairs:
        own = [a.astype(np.uint64) * np.uint64(1 << 32) + b for a, b in zip(own[::2], own[1::2])]
    return own, jnp.hstack(
        [*(x.missing[:, None] for x in columns), jnp.ones((rows, marks - len(columns)), bool)]
    )


def apart(like: Mapping[str, Column], cells: tuple[Any, Any], in_pairs: bool) -> dict[str, Column]:
    arrays = [halves(x) if in_pairs else [x] for x in cells[0]]
    words = (x[:, i] for own in arrays for i in range(own[0].shape[1]) for x in own)
    return {
        name: Column(x.kind, jnp.stack([next(words) for _ in range(x.kind.words)], 1), cells[1][:, i])
        for i, (name, x) in enumerate(like.items())
    }


def _hidden(cells: tuple[Any, Any], rows: Any) -> tuple[Any, Any]:
    return [jnp.where(rows[:, None], 0, x) for x in cells[0]], cells[1] | rows[:, None]


def _where(marks: Any, a: Any, b: Any) -> Any:
    return jax.tree.map(lambda x, y: jnp.where(marks[:, None], x, y), a, b)


def _next(values: Any) -> Any:
    return jax.tree.map(lambda array: jnp.roll(array, -1, 0), values)


def _pair_with_the_single(merged: _Merged, ends: Any, plan: Join, faults: dict[str, Any]) -> list[Any]:
    """One side of a run has a single row, at the seam between the sides. The other's rows each take it."""
    is_left, starts = merged.is_left, jnp.roll(ends, 1)
    at_seam = ~is_left & _next(is_left)
    seam = at_seam & ~ends
    right_repeats = seam & ~starts
    faults[REPEATED] = jnp.any(right_repeats & ~_next(ends))
    # One row of each run speaks for it: its last right row, or else its first.
    speaks = jnp.where(is_left, starts, ends) ^ seam
    single = _where(right_repeats, _next(merged.cells), merged.cells)
    single, matched, right_repeats = spread(ends, partitioned(speaks, (single, seam, right_repeats)))
    present = (is_left ^ right_repeats) & matched
    if plan.keeps_left or plan.keeps_right:
        present ^= ~matched & _is_kept(merged, plan)
    cells = _where(is_left, merged.cells, single), _where(is_left, single, merged.cells)
    return [present, merged.keys, *cells, _alone(matched, is_left, plan)]


def _pair_all(merged: _Merged, ends: Any, plan: Join, faults: dict[str, Any]) -> list[Any]:
    """Each left row claims a slot of the result for each of its partners, and the slots fetch their rows."""
    count, is_left, most = len(ends), merged.is_left, plan.max_rows or 0
    sizes, partners = run_totals(ends, [jnp.ones(count, np.int32), (~is_left).astype(np.int32)], count)
    first, partners, has_left = spread(
        ends, [jnp.cumsum(sizes, dtype=np.int32) - sizes, partners, sizes > partners]
    )
    matched = (partners > 0) & has_left if plan.keeps_right else partners > 0
    claims = jnp.where(is_left, partners, 0) + (~matched & _is_kept(merged, plan))
    if plan.keeps_right:  # a right row that is alone is its own partner
        first = jnp.where(is_left, first, jnp.arange(count, dtype=np.int32))
    claimed = jnp.cumsum(claims, dtype=np.int64)
    faults[too_long(most)] = claimed[-1] > most
    slots, claimed = jnp.arange(most, dtype=np.int32), claimed.astype(np.int32)
    rows = jnp.searchsorted(claimed, slots, "right").astype(np.int32)
    offsets = (first - (claimed - claims)).astype(np.uint32)
    keys, cells, alone, offsets = _fetched(
        (merged.keys, merged.cells, _alone(matched, is_left, plan), offsets), rows
    )
    return [
        slots < claimed[-1],
        keys,
        cells,
        _fetched(merged.cells, offsets.astype(np.int32) + slots),
        alone,
    ]


def _fetched(values: Any, rows: Any) -> Any:
    """By one gather for all the arrays. A row that is out of range reads as some other."""
    leaves, tree = jax.tree.flatten(values)
    flat = [x.reshape(len(x), x.size // len(x)).astype(np.uint32) for x in leaves]
    taken = jnp.take(jnp.hstack(flat), rows, 0, mode="clip")
    parts = jnp.split(taken, np.cumsum([x.shape[1] for x in flat]), 1)
    return jax.tree.unflatten(
        tree, [x.reshape(len(rows), *like.shape[1:]).astype(like.dtype) for x, like in zip(parts, leaves)]
    )
