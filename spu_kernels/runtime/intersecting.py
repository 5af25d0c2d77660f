"""Set intersection between two owners. Nothing is secret-shared, and no other party is sent anything."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from protocols.crypto import intersection
from protocols.crypto.intersection import Cells, Keys
from protocols.errors import UnsupportedError
from protocols.runtime import Conversation, PartyContext
from spu_kernels.runtime.engine import Engine
from spu_kernels.tables.columns import Column
from spu_kernels.tables.kinds import Kind, required_common
from spu_kernels.tables.table import Names, Table


def keys_of(cells: Mapping[str, Column], kinds: Mapping[str, Kind]) -> Keys:
    """From an owner's columns in the clear."""
    from spu_kernels.tables.files import frames

    return [Cells.of_rows(*frames.comparable(cells[name], kind)) for name, kind in kinds.items()]


def plan_between(engine: Engine, rows: Mapping[str, int], helper: str | None) -> intersection.Plan:
    """`rows` names the receiver first. The helper deals unless it is an owner."""
    receiver, sender = map(engine.options.rank, rows)
    receiver_rows, sender_rows = (max(count, 1) for count in rows.values())
    dealer = None if helper is None or helper in rows else engine.options.rank(helper)
    return intersection.Plan(receiver, sender, receiver_rows, sender_rows, dealer)


def matches(
    engine: Engine,
    rows: Mapping[str, int],
    keys: Mapping[str, Keys],
    *,
    helper: str | None = None,
    on_curve: bool = False,
    is_mutual: bool = False,
) -> dict[str, np.ndarray]:
    """See `intersection.intersect` and `plan_between`. `keys` has the local owners'.

    `on_curve` asks for Diffie-Hellman, whatever the sizes.
    """
    if max(rows.values()) > intersection.MAX_ROWS:
        raise UnsupportedError(f"an intersection takes at most {intersection.MAX_ROWS:,} rows a side")
    owners = {engine.options.rank(owner): owner for owner in rows}
    plan = plan_between(engine, rows, None if on_curve else helper)
    plan = plan._replace(on_curve=on_curve or intersection.favours_curve(plan), is_mutual=is_mutual)

    def converse(party: PartyContext) -> Conversation:
        return intersection.intersect(party, plan, keys.get(owners.get(party.rank, ""), ()), report)

    def report(part: float) -> None:
        task.done = max(task.done, part * sum(rows.values()))

    with engine.progress("intersect", lambda: sum(rows.values()), " rows") as task:
        results = engine.converse({"operation": "intersect", "plan": repr(plan)}, converse)
    return {owners[rank]: found for rank, found in results.items() if found is not None}


def arguments(
    engine: Engine, tables: Sequence[Any], on: Names, to: str
) -> tuple[dict[str, Any], dict[str, Kind]]:
    """The tables by owner, with the receiver's first; and the kind in which each key is compared."""
    engine.require_trust("`intersect`", "Reveal `a.join(b[on], on)` to that owner instead")
    if not all(isinstance(table, Table) and table._origin for table in tables):
        raise UnsupportedError(
            "`intersect` takes tables as `mpc.table` gave them, since each owner works on its own rows in "
            "the clear. For any other table, use `join`"
        )
    owned = {table._origin.owner: table for table in sorted(tables, key=lambda x: x._origin.owner != to)}
    if len(owned) != 2 or to not in owned:
        owners = " and ".join(table._origin.owner for table in tables)
        raise UnsupportedError(f"`intersect` needs two owners, and `to` must be one. These are {owners}")
    names = tables[1]._names(tables[0]._names(on, "`on`"), "`on`")
    first, second = (table._rows.columns for table in tables)
    return owned, {name: required_common(first[name].kind, second[name].kind, name) for name in names}


def intersect(engine: Engine, tables: Sequence[Any], on: Names, to: str) -> Any:
    """The rows of `to` that match, as a data frame at that party."""
    owned, kinds = arguments(engine, tables, on, to)
    names, keys = list(kinds), dict[str, Keys]()

    def prepare(party: str) -> None:
        if party in owned:
            keys[party] = keys_of(owned[party]._origin.cells, kinds)

    columns = jax.tree.leaves([[table._rows.columns[name] for name in names] for table in owned.values()])
    header = {"on": json.dumps(names), "shared values": engine.identify([x._stored for x in columns])}
    engine.poll({"operation": "intersect", **header}, "read its keys", prepare)
    rows = {owner: table._rows.count for owner, table in owned.items()}
    found = matches(engine, rows, keys, helper=engine.options.helper)
    if to not in found:
        return None
    from spu_kernels.tables.files import frames

    return frames.to_frame(owned[to]._origin.cells, np.flatnonzero(found[to]))
