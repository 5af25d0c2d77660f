"""One owner's rows look up their keys in another's table, and what they find enters the session."""

import json
from collections import OrderedDict
from typing import Any

import jax
import numpy as np

from protocols.crypto import intersection
from protocols.crypto.intersection import Entries, Keys, Lookup, Share
from protocols.errors import ConfigError
from protocols.runtime import Conversation, PartyContext
from spu_kernels.compiler.arrays import ArrayType
from spu_kernels.runtime import pieces
from spu_kernels.runtime.engine import Engine
from spu_kernels.runtime.intersecting import keys_of, plan_between
from spu_kernels.runtime.preprocessing import PreprocessingStore
from spu_kernels.runtime.shared import Shared
from spu_kernels.tables import declared
from spu_kernels.tables.declared import Answer, Query, Side
from spu_kernels.versions import enable_x64


def match(engine: Engine, store: PreprocessingStore, query: Query) -> Answer:
    """Nothing is disclosed, unless an owner finds that its keys are not as declared."""
    asker, holder, _, wanted = query
    plan = plan_between(
        engine, {x.origin.owner: x.rows.count for x in (asker, holder)}, engine.options.helper
    )
    lookup = Lookup(plan, *declared.entry_size([holder.rows.columns[name] for name in wanted]))
    shares = _looked_up(engine, query, lookup) if engine.computes else {}

    def enter(rank: int, types: Any, own: Any) -> Any:
        """As any input of that party's does."""
        types, tree = jax.tree.flatten(types, lambda x: isinstance(x, ArrayType))
        with enable_x64(True):
            inputs = [pieces.Input.accept(engine.options, x, "a join") for x in jax.tree.leaves(own)]
            stored = pieces.share(engine, store, {"operation": "share matches"}, rank, types, inputs)
        return jax.tree.unflatten(tree, map(Shared, types, stored))

    def array(*shape: int, dtype: type = bool) -> Any:
        return ArrayType(shape, np.dtype(dtype))

    entries = Entries(array(lookup.slots, lookup.words, dtype=np.uint64), array(lookup.slots, lookup.bits))
    theirs = enter(lookup.partner, entries, (share := shares.get(lookup.partner)) and share.entries)
    ours, *others = enter(
        plan.receiver,
        (
            entries,
            array(lookup.slots),
            jax.tree.map(lambda x: x._type, asker.rows.columns),
            array(asker.rows.count),
        ),
        (share := shares.get(plan.receiver)) and (share.entries, *_by_slot(asker, share, lookup)),
    )
    return Answer((ours, theirs), *others)


def _looked_up(engine: Engine, query: Query, lookup: Lookup) -> dict[int, Share | None]:
    asker, holder, kinds, wanted = query
    sides, keys = {x.origin.owner: x for x in (asker, holder)}, dict[int, Keys]()

    def prepare(party: str) -> None:
        if side := sides.get(party):
            own = keys[engine.options.rank(party)] = keys_of(side.origin.cells, kinds)
            if side.is_unique and (row := intersection.first_repeat(own)) is not None:
                raise ConfigError(_repeated(side, list(kinds), row))

    def converse(party: PartyContext) -> Conversation:
        entries = None
        if party.rank == lookup.plan.sender:
            entries = declared.entries_of([holder.origin.cells[name] for name in wanted], holder.rows.count)
        return intersection.look_up(party, lookup, keys.get(party.rank, ()), entries)

    header = {
        "operation": "join",
        "on": json.dumps([list(kinds), wanted, list(asker.rows.columns), asker.is_unique, holder.is_unique]),
        "shared values": engine.identify([x._stored for x in jax.tree.leaves([asker.rows, holder.rows])]),
    }
    engine.poll(header, "confirm that its keys are as `validate` declares", prepare)
    return engine.converse({"operation": "join", "plan": repr(lookup)}, converse)


def _repeated(side: Side, names: list[str], row: int) -> str:
    from spu_kernels.tables.files import frames

    key = frames.to_frame({name: side.origin.cells[name] for name in names}, np.array([row]))
    return (
        f"`validate` declares that no key repeats in {side.origin.owner}'s table, but "
        f"{key.to_dict('records')[0]} does"
    )


def _by_slot(asker: Side, share: Any, lookup: Lookup) -> tuple[Any, ...]:
    """The rest of an `Answer`, in the clear."""
    order = np.argsort(share.slots, kind="stable")
    columns = OrderedDict((name, asker.origin.cells[name]) for name in asker.rows.columns)
    return (
        np.bincount(share.slots, minlength=lookup.slots) > 0,
        jax.tree.map(lambda array: array[order], columns),
        np.diff(share.slots[order], append=lookup.slots) > 0,
    )
