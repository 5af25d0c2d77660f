"""A join with no sort, for two owners' tables of which one is declared to repeat no key.

The rows of the other table look up their keys in that one, which leaves each partner's cells in two shares.
"""

import functools
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from protocols.crypto.intersection import MAX_ASKED, Entries
from spu_kernels.tables import joining
from spu_kernels.tables.columns import Column, Rows, concatenated, first_rows
from spu_kernels.tables.joining import Join
from spu_kernels.tables.kinds import Kind, required_common
from spu_kernels.tables.presorting import Origin
from spu_kernels.tables.primitives import chosen, partitioned, shuffled, spread
from spu_kernels.tables.running import run, session_of


class Side(NamedTuple):
    rows: Rows
    origin: Origin
    is_unique: bool  # as declared
    is_kept: bool  # its rows that have no partner


class Query(NamedTuple):
    asker: Side
    holder: Side
    keys: Mapping[str, Kind]  # in which they are compared
    wanted: Sequence[str]  # of the holder's columns


class Answer(NamedTuple):
    """Shared values. The entries are by slot, and each of the asker's distinct keys has a slot."""

    shares: tuple[Entries, Entries]
    is_taken: Any  # by slot: whether it is a key's
    columns: OrderedDict[str, Column]  # the asker's own, in the order of their slots
    ends: Any  # by row: whether it is the last of its slot


def entries_of(columns: Sequence[Column], rows: int) -> Entries:
    """Of cells in the clear: a zero, which noise is not; the words, in pairs; and the missing marks."""
    words = np.hstack([np.zeros((rows, 2), np.uint64), *(x.words for x in columns)])
    words = np.pad(words, [(0, 0), (0, words.shape[1] % 2)])
    marks = np.hstack([np.zeros((rows, 0), bool), *(x.missing[:, None] for x in columns)])
    return Entries(words[:, ::2] << np.uint64(32) | words[:, 1::2], marks)


def entry_size(columns: Sequence[Column]) -> tuple[int, int]:
    return 1 + -(-sum(x.kind.words for x in columns) // 2), len(columns)


def applies(left: Side, right: Side) -> bool:
    return (
        (left.is_unique or right.is_unique)
        and left.origin.owner != right.origin.owner
        and max(left.rows.count, right.rows.count) <= MAX_ASKED
    )


def join(left: Side, right: Side, plan: Join) -> tuple[Rows, dict[str, Any]]:
    kinds = {x: required_common(left.rows.columns[x].kind, right.rows.columns[x].kind, x) for x in plan.on}
    joining.other_columns(left.rows, right.rows, plan)  # refuses a clash of names before anything is sent
    # The result has the asker's rows. So it is the side that may repeat, or that is kept, or the shorter.
    asker, holder = sorted([left, right], key=lambda x: (x.is_unique, not x.is_kept, x.rows.count))
    wanted, session = [name for name in holder.rows.columns if name not in kinds], session_of(left.rows)
    answers = [session._match(Query(asker, holder, kinds, wanted))]
    if holder.is_kept:  # it asks in turn which of its rows have no partner
        answers.append(session._match(Query(holder, asker, kinds, [])))
    body = functools.partial(_join, plan=plan, does_left_ask=asker is left)
    return run("join", body, left.rows, right.rows, answers)


def _found(answer: Answer, repeats: bool) -> tuple[Any, tuple[list[Any], Any]]:
    """For each of the asker's rows, whether it has a partner, and that one's cells or zeros."""
    (a, b), count = answer.shares, len(answer.ends)
    zero, *words = (a.words[:, i : i + 1] + b.words[:, i : i + 1] for i in range(a.words.shape[1]))
    matched = zero[:, 0] == 0
    found = matched, [jnp.where(matched[:, None], x, 0) for x in words], ~(a.bits ^ b.bits) & matched[:, None]
    if len(matched) > count:
        found = first_rows(partitioned(answer.is_taken, found), count)
    matched, words, has_value = spread(answer.ends, found, is_padded=True) if repeats else found
    return matched, (words, ~has_value)


def _join(
    left: Rows, right: Rows, answers: Sequence[Answer], plan: Join, does_left_ask: bool
) -> tuple[Rows, dict[str, Any]]:
    asks, holds = (0, 1) if does_left_ask else (1, 0)
    asker, holder, faults = (left, right)[asks], (left, right)[holds], dict[str, Any]()
    is_kept, is_unique = (plan.keeps_left, plan.keeps_right)[asks], plan.unique[asks]

    def with_keys(answer: Answer, is_kept: bool) -> OrderedDict[str, Column]:
        columns = OrderedDict(answer.columns)
        for name in plan.on:
            kind = required_common(left.columns[name].kind, right.columns[name].kind, name)
            columns[name] = joining.as_key(name, [(columns[name], is_kept)], kind, faults)
        return columns

    matched, cells = _found(answers[0], not is_unique)
    own = replace(asker, columns=with_keys(answers[0], is_kept))
    own = own if is_kept else own.having(own.columns, matched)
    wanted = {name: x for name, x in holder.columns.items() if name not in plan.on}
    if answers[1:]:
        alone = holder.having(with_keys(answers[1], True), holder.present & ~_found(answers[1], False)[0])
        own, cells = _beneath(own, cells, alone, plan.on)
    if plan.max_rows is None or plan.max_rows >= own.count:
        own, cells = shuffled((own, cells))
    else:
        faults[joining.too_long(plan.max_rows)] = own.present.sum(dtype=np.int32) > plan.max_rows
        own, cells = chosen(own.present, (own, cells), plan.max_rows)
    others = {name: x for name, x in own.columns.items() if name not in plan.on}
    sides = {asks: others, holds: joining.apart(wanted, cells, in_pairs=True)}
    names = joining.other_columns(left, right, plan)
    renamed = [dict(zip(new, sides[side].values())) for side, new in enumerate(names)]
    return joining.assembled(left, [own.columns[x] for x in plan.on], renamed, own.present, plan), faults


def _beneath(own: Rows, cells: tuple[list[Any], Any], alone: Rows, on: Sequence[str]) -> tuple[Rows, Any]:
    """The asker's rows and their partners' cells; then the holder's rows that are `alone`."""
    columns = OrderedDict(
        (
            name,
            concatenated(
                [x, alone.columns[name] if name in on else Column.blank(x.kind, alone.count)], x.kind
            ),
        )
        for name, x in own.columns.items()
    )
    others = [x for name, x in alone.columns.items() if name not in on]
    theirs = joining.cells_of(others, alone.count, 2 * len(cells[0]), len(others), in_pairs=True)
    cells = jax.tree.map(lambda *both: jnp.concatenate(both), cells, theirs)
    return replace(own, columns=columns, present=jnp.concatenate([own.present, alone.present])), cells
