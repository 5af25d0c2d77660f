"""Chooses how two tables are joined, by what their owners can do in the clear."""

import functools
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp

from protocols.errors import UnsupportedError
from spu_kernels.tables import declared, joining
from spu_kernels.tables.columns import Rows
from spu_kernels.tables.kinds import OWN_OFFSETS, required_common
from spu_kernels.tables.presorting import Origin, presorted
from spu_kernels.tables.running import checked, run, session_of

_FEWEST_MERGED = 4096  # rows of a join, in all. Fewer take fewer rounds by a secret sort
_RELATIONS = {"one_to_one": "1:1", "many_to_one": "m:1", "one_to_many": "1:m", "many_to_many": "m:m"}


def unique_sides(validate: str | None) -> tuple[bool, bool]:
    """Whether the left and the right table are declared to repeat no key, in either of pandas' spellings."""
    short = _RELATIONS.get(str(validate), "m:m" if validate is None else validate)
    if short not in _RELATIONS.values():
        raise UnsupportedError(
            f"`validate` must be one of {', '.join(map(repr, _RELATIONS))}, not {validate!r}"
        )
    return short[0] == "1", short[-1] == "1"


def joined(sides: Sequence[Rows], origins: Sequence[Origin | None], plan: joining.Join) -> Rows:
    def work() -> Rows:
        return checked(*with_faults(sides, origins, plan))

    session = session_of(sides)
    return session._join(sides, plan, work) if session else work()


def with_faults(
    sides: Sequence[Rows], origins: Sequence[Origin | None], plan: joining.Join
) -> tuple[Rows, dict[str, Any]]:
    """The result, and for each way in which it may be wrong, a secret that says whether it is."""
    (left, right), (origin, other) = sides, origins
    # Equal instants may differ in their local times. As in pandas, a key keeps the left table's.
    longest = max([*left.columns, *right.columns], key=len) + "".join(plan.suffixes)
    copies = {
        f"{longest} local {name}": name
        for name in plan.on
        if required_common(left.columns[name].kind, right.columns[name].kind, name).zone == OWN_OFFSETS
    }
    if not copies:
        return _by_best_route(sides, origins, plan)

    def with_copies(columns: Any) -> Any:
        return columns and OrderedDict(columns, **{copy: columns[name] for copy, name in copies.items()})

    left = replace(left, columns=with_copies(left.columns))
    origin = origin and origin._replace(cells=with_copies(origin.cells))
    rows, faults = _by_best_route([left, right], [origin, other], plan)
    return run("join", functools.partial(_with_keys_from, copies=copies), rows), faults


def _with_keys_from(rows: Rows, copies: Mapping[str, str]) -> Rows:
    columns = rows.columns.copy()
    for copy, name in copies.items():
        own, key = columns.pop(copy), columns[name]
        columns[name] = replace(key, words=jnp.where(own.missing[:, None], key.words, own.words))
    return replace(rows, columns=columns)


def _by_best_route(
    sides: Sequence[Rows], origins: Sequence[Origin | None], plan: joining.Join
) -> tuple[Rows, dict[str, Any]]:
    (left, right), owned = sides, [origin for origin in origins if origin]
    if len(owned) == 2 and session_of(left) is session_of(right):
        a, b = map(declared.Side, sides, owned, plan.unique, (plan.keeps_left, plan.keeps_right))
        if declared.applies(a, b):
            return declared.join(a, b, plan)
        kinds = joining.presortable_kinds(left, right, plan.on)
        if kinds and left.count + right.count >= _FEWEST_MERGED:
            keys = functools.partial(joining.sort_keys, kinds=kinds)
            sides = [presorted(origin, [(rows, keys)])[0] for origin, rows in zip(owned, sides)]
            plan = plan._replace(is_presorted=True)
    return run("join", functools.partial(joining.join, plan=plan), *sides)
